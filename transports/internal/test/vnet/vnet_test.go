package vnet

import (
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	size = 1000
	// rate carries a packet in a millisecond.
	rate = 1e6
	ect0 = 2
)

func burst(t *testing.T, from, to *Host, packets int, class uint8) {
	b := softroce.Batch{To: to.Addr(), Class: class, Segment: size, Size: packets * size}
	for i := range packets {
		b.Pieces = append(b.Pieces, roce.BTH{PSN: roce.PSN(i), Trimmable: true}.Append(nil), make([]byte, size-roce.BTHSize))
	}
	if err := from.Send(0, &b); err != nil {
		t.Fatal(err)
	}
}

type arrival struct {
	after           time.Duration
	psn             roce.PSN
	trimmed, marked bool
}

func drain(n *Network, h *Host) (arrivals []arrival) {
	for n.Advance(h.Deadline()) {
		if d, ok := h.Receive(n.Now()); ok {
			bth := roce.ParseBTH(d.Data)
			after := n.Now().Sub(Start).Round(time.Microsecond)
			arrivals = append(arrivals, arrival{after, bth.PSN, bth.Trimmed, d.Class == softroce.CongestionExperienced})
		}
	}
	return arrivals
}

func TestLinks(t *testing.T) {
	const ms, header = time.Millisecond, 64 * time.Microsecond
	for name, test := range map[string]struct {
		from, to Link
		want     []arrival
		stats    Stats
	}{
		"store and forward": {
			Link{Rate: rate, Delay: 10 * ms}, Link{Rate: 2 * rate, Delay: 20 * ms},
			[]arrival{{31*ms + ms/2, 0, false, false}, {32*ms + ms/2, 1, false, false}, {33*ms + ms/2, 2, false, false}},
			Stats{Packets: 3, Bytes: 3 * size},
		},
		"tail drop": {
			Link{}, Link{Rate: rate, Queue: 2 * size},
			[]arrival{{ms, 0, false, false}, {2 * ms, 1, false, false}},
			Stats{Packets: 2, Bytes: 2 * size, Dropped: 1, MaxQueue: 2 * size, MeanQueue: size},
		},
		"trimming": {
			Link{}, Link{Rate: rate, Queue: 2 * size, Trim: true},
			[]arrival{{header, 2, true, false}, {ms, 0, false, false}, {2 * ms, 1, false, false}},
			Stats{Packets: 3, Bytes: 2*size + 64, Trimmed: 1, MaxQueue: 2 * size, MeanQueue: size},
		},
		"marking at a step": {
			Link{}, Link{Rate: rate, MarkMin: size, MarkMax: size},
			[]arrival{{ms, 0, false, false}, {2 * ms, 1, false, false}, {3 * ms, 2, false, true}},
			Stats{Packets: 3, Bytes: 3 * size, Marked: 1, MaxQueue: 2 * size, MeanQueue: size},
		},
	} {
		n := New(1)
		from, to := n.AddHost(test.from), n.AddHost(test.to)
		burst(t, from, to, 3, ect0)
		if got := drain(n, to); !slices.Equal(got, test.want) || to.Stats() != test.stats {
			t.Errorf("%s: %v and %+v, want %v and %+v", name, got, to.Stats(), test.want, test.stats)
		}
	}
}

func TestMarkingRamp(t *testing.T) {
	run := func(seed uint64, class uint8) ([]arrival, uint64) {
		n := New(seed)
		from, to := n.AddHost(Link{}), n.AddHost(Link{Rate: rate, MarkMin: 100 * size, MarkMax: 900 * size})
		burst(t, from, to, 1000, class)
		return drain(n, to), to.Stats().Marked
	}
	first, marked := run(1, ect0)
	again, _ := run(1, ect0)
	other, _ := run(2, ect0)
	if marked < 450 || marked > 550 || !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("%d of 1000 packets were marked, or the seed does not decide which", marked)
	}
	if _, marked := run(1, 0); marked != 0 {
		t.Errorf("%d packets that are not ECN-capable were marked", marked)
	}
}

func TestAdvance(t *testing.T) {
	n := New(1)
	from, to := n.AddHost(Link{Delay: 10}), n.AddHost(Link{Delay: 10})
	burst(t, from, to, 1, ect0)
	for _, step := range []struct{ deadline, want cc.Time }{{0, Start}, {Start + 15, Start + 15}, {Start + 99, Start + 20}} {
		if !n.Advance(step.deadline) || n.Now() != step.want {
			t.Fatalf("Advance(%d) reached %d, want %d", step.deadline, n.Now(), step.want)
		}
	}
	burst(t, to, from, 1, ect0)
	if err := from.Close(); err != nil || n.Advance(cc.Never) {
		t.Errorf("a packet reached a closed host; Close gave %v", err)
	}
}

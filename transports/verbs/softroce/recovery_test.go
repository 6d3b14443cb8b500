package softroce_test

import (
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// runMixedFaults sends both ways under faults that the seed chooses, cuts the
// path, heals it, and returns a digest of when each packet left.
func runMixedFaults(t *testing.T, m mode, seed uint64) (trace uint32) {
	r := newRig(t, seed)
	for _, n := range r.nodes {
		n.filter.pass = func(packet []byte) bool {
			trace = crc32.Update(trace, crc32.IEEETable, fmt.Append(nil, r.elapsed(), packet[len(packet)-roce.ICRCSize:]))
			return true
		}
	}
	upTo := func(p float64) float64 { return p * max(0, 1.25*r.random.Float64()-0.25) }
	r.faults.Set(netem.Faults{
		Loss: 0.01 + upTo(0.07), Duplicate: upTo(0.05), Reorder: upTo(0.05), Corrupt: upTo(0.02), Mark: upTo(0.2), Trim: upTo(0.05),
		Delay: time.Duration(upTo(200e3)),
	})
	mtu := 256 << r.random.IntN(5)
	controller := newRecorder(cc.Bytes(mtu<<r.random.IntN(7)), cc.Rate(upTo(1e9)))
	x, y := r.pair(m, controller.install, func(c *verbs.Connection) { c.MTU = mtu })
	size := func() int { return max(0, r.random.IntN(1<<r.random.IntN(5))*mtu+r.random.IntN(7)-3) }
	const count = 120
	there, back := r.newStream(x, y, count, size), r.newStream(y, x, count, size)

	r.until("progress under faults", func() bool { return min(there.acked, back.acked) >= count/2 })
	r.faults.Set(netem.Faults{Loss: 1})
	r.runFor(time.Duration(upTo(2e9)))
	r.faults.Set(netem.Faults{})
	healed := r.elapsed()
	r.until("end after the faults stopped", func() bool { return there.finished() && back.finished() })
	// The longest timeout is 500 ms.
	if took := r.elapsed() - healed; took > 700*time.Millisecond {
		t.Errorf("finished %v after the faults stopped", took)
	}

	r.runFor(time.Second)
	for _, n := range r.nodes {
		if n.Deadline() != cc.Never {
			t.Errorf("an idle device has the deadline %v", n.Deadline())
		}
	}
	if x.Stats().Retransmissions+y.Stats().Retransmissions == 0 {
		t.Error("nothing was resent")
	}
	return trace
}

func TestMixedFaults(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		for seed := range *seeds {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { runMixedFaults(t, m, seed) })
		}
	})
}

func TestSeedReplays(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		first, again, other := runMixedFaults(t, m, 100), runMixedFaults(t, m, 100), runMixedFaults(t, m, 101)
		if first != again || first == other {
			t.Errorf("seeds 100, 100 and 101 gave the traces %x, %x and %x", first, again, other)
		}
	})
}

func TestCleanPathResendsNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m)
		for _, size := range []int{0, 1, testMTU, testMTU + 1, 1 << 20} {
			x.transfer(y, size)
		}
		const count, size = 64, 64 << 10
		start := r.elapsed()
		r.until("end", r.newStream(x, y, count, always(size)).finished)
		if rate := cc.RateOf(count*size, r.elapsed()-start); rate < 0.93*usualLink.Rate {
			t.Errorf("%.3g bytes/s on a link of %.3g", rate, usualLink.Rate)
		}
		if stats := x.Stats(); stats.Retransmissions != 0 || stats.MinRTT < 4*usualLink.Delay || stats.MinRTT > 5*usualLink.Delay {
			t.Errorf("%+v", stats)
		}
		if r.a.Dropped()+r.b.Dropped() != 0 {
			t.Errorf("dropped %+v and %+v", r.a.Counters(), r.b.Counters())
		}
	})
}

func TestIRNResendsOnlyWhatWasLost(t *testing.T) {
	for seed, loss := range []float64{0.01, 0.05, 0.2} {
		r := newRig(t, uint64(seed))
		r.faults.Set(netem.Faults{Loss: loss})
		x, y := r.pair(irn)
		r.until("end", r.newStream(x, y, 64, always(64<<10)).finished)
		resent, lost := x.Stats().Retransmissions, r.faults.Counts().LostData
		t.Logf("loss %v: %d resent for %d lost, in %v", loss, resent, lost, r.elapsed())
		if lost == 0 || resent < lost || 2*resent > 3*lost {
			t.Errorf("at a loss of %v, %d packets were resent for %d lost", loss, resent, lost)
		}
	}
}

func TestDCPRepairsTrimsWithoutTimeout(t *testing.T) {
	r := newRig(t, 1)
	r.faults.Set(netem.Faults{Trim: 0.2})
	controller := newRecorder(64<<10, cc.Unpaced)
	x, y := r.pair(dcp, controller.install)
	r.until("end", r.newStream(x, y, 64, always(32<<10)).finished)
	stats, trimmed := x.Stats(), r.faults.Counts().Trimmed
	if trimmed == 0 || stats.Timeouts != 0 || stats.Trims != trimmed || stats.Retransmissions != trimmed ||
		controller.signals[cc.Trim] != int(trimmed) {
		t.Errorf("%d packets were trimmed: %+v, signals %v", trimmed, stats, controller.signals)
	}
}

func TestDCPIncastThroughTrimmingSwitch(t *testing.T) {
	r := newRig(t, 1)
	link := usualLink
	link.Queue, link.Trim = 32<<10, true
	r.b.host.SetLink(link)
	var streams []*stream
	for range 4 {
		x, y := r.connect(r.addNode(), r.b, dcp)
		streams = append(streams, r.newStream(x, y, 8, always(64<<10)))
	}
	var resent uint64
	for _, s := range streams {
		r.until("end", s.finished)
		resent += s.from.Stats().Retransmissions
		if stats := s.from.Stats(); stats.Timeouts != 0 {
			t.Errorf("%+v", stats)
		}
	}
	if stats := r.b.host.Stats(); stats.Trimmed == 0 || stats.Dropped != 0 || resent != stats.Trimmed {
		t.Errorf("%d packets were resent; the switch: %+v", resent, stats)
	}
}

func TestDCPToleratesReordering(t *testing.T) {
	r := newRig(t, 1)
	x, y := r.pair(dcp)
	r.faults.Set(netem.Faults{Reorder: 0.3})
	r.until("end", r.newStream(x, y, 64, always(32<<10)).finished)
	if stats := x.Stats(); stats.Retransmissions > stats.Packets/100 {
		t.Errorf("%+v", stats)
	}
}

func TestProbeRepairsTailLoss(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		for _, test := range []struct{ packets, lostData, lostACKs int }{{1, 1, 0}, {8, 1, 0}, {8, 5, 0}, {8, 8, 0}, {1, 0, 1}} {
			r := newRig(t, 1)
			x, y := r.pair(m)
			x.transfer(y, 4*testMTU)
			var data, acks int
			r.a.filter.pass = func([]byte) bool { data++; return data <= test.packets-test.lostData || data > test.packets }
			r.b.filter.pass = func([]byte) bool { acks++; return acks > test.lostACKs }
			start := r.elapsed()
			x.transfer(y, test.packets*testMTU)
			stats, took := x.Stats(), r.elapsed()-start
			if stats.Timeouts != 0 || stats.Retransmissions == 0 || took > 2*time.Millisecond {
				t.Errorf("%+v took %v: %+v", test, took, stats)
			}
		}
	})
}

// A sender that resends everything before its acknowledgement is due gets no
// unambiguous round trip from which to learn better.
func TestTimersFollowAPathThatSlows(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		for _, rtt := range []time.Duration{5 * time.Millisecond, 200 * time.Millisecond} {
			for _, traffic := range []string{"lone", "bulk"} {
				r := newRig(t, 1)
				x, y := r.pair(m)
				x.transfer(y, 4*testMTU)
				r.a.host.SetLink(vnet.Link{Rate: usualLink.Rate, Delay: rtt / 2})
				var learnt cc.Stats
				if traffic == "lone" {
					for i := range 60 {
						x.transfer(y, 64)
						if i == 15 {
							learnt = x.Stats()
						}
					}
				} else {
					s := r.newStream(x, y, 64, always(32<<10))
					r.until("half", func() bool { return s.acked >= 32 })
					learnt = x.Stats()
					r.until("end", s.finished)
				}
				if stats := x.Stats(); stats.Retransmissions != learnt.Retransmissions || stats.RTT < rtt/2 {
					t.Errorf("%s traffic at %v: %+v half way, and %+v at the end", traffic, rtt, learnt, stats)
				}
			}
		}
	})
}

func TestPausedPeerKeepsItsConnection(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m)
		s := r.newStream(x, y, 64, always(16<<10))
		r.until("start", func() bool { return s.acked >= 8 })
		r.nodes = []*node{r.a}
		r.runFor(10 * time.Second)
		r.nodes = []*node{r.a, r.b}
		start := r.elapsed()
		r.until("end", s.finished)
		if took := r.elapsed() - start; took > 10*time.Millisecond || r.b.Counters() != (softroce.Counters{}) {
			t.Errorf("finished %v after the pause: %+v, %+v", took, x.Stats(), r.b.Counters())
		}
	})
}

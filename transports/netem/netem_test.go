package netem

import (
	"bytes"
	"math"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	segment, perBatch = 128, 20
	start             = cc.Time(time.Second)
)

var peer = netip.MustParseAddrPort("10.0.0.2:49152")

// A stub is the wire under the faults.
type stub struct {
	softroce.Wire
	onSend   func(*softroce.Batch)
	incoming []softroce.Datagrams
}

func (s *stub) Send(_ cc.Time, b *softroce.Batch) error { s.onSend(b); return nil }
func (s *stub) Deadline() cc.Time                       { return cc.Never }
func (s *stub) Close() error                            { return nil }

func (s *stub) Receive(cc.Time) (softroce.Datagrams, bool) {
	if len(s.incoming) == 0 {
		return softroce.Datagrams{}, false
	}
	d := s.incoming[0]
	s.incoming = s.incoming[1:]
	return d, true
}

func packetFor(op roce.Opcode, psn int) []byte {
	h := roce.BTH{Opcode: op, PSN: roce.PSN(psn), Trimmable: op == roce.SendOnly|roce.Extended}
	return append(h.Append(nil), bytes.Repeat([]byte{byte(psn >> 16), byte(psn >> 8), byte(psn), 0}, (segment-roce.BTHSize)/4)...)
}

// batchOf cuts data into pieces that have nothing to do with its packets.
func batchOf(data []byte) *softroce.Batch {
	return &softroce.Batch{To: peer, Pieces: slices.Collect(slices.Chunk(data, 300)), Segment: segment, Size: len(data)}
}

// A sighting is a packet that came through.
type sighting struct {
	packet string
	marked bool
	after  time.Duration
}

type outcome struct {
	seen    []sighting
	batches int
	counts  Counts
}

// pass puts packets through a wire, all at one time, and waits for the last.
func pass(t *testing.T, sending bool, config Faults, op roce.Opcode, packets int) (o outcome) {
	now := start
	see := func(d softroce.Datagrams) {
		o.batches++
		if d.From != peer || d.Segment > len(d.Data) {
			t.Fatalf("%d bytes in segments of %d, with the peer %v", len(d.Data), d.Segment, d.From)
		}
		for packet := range slices.Chunk(d.Data, d.Segment) {
			o.seen = append(o.seen, sighting{string(packet), d.Class == softroce.CongestionExperienced, now.Sub(start)})
		}
	}
	inner := &stub{onSend: func(b *softroce.Batch) {
		see(softroce.Datagrams{From: b.To, Class: b.Class, Data: b.Join(nil)[:b.Size], Segment: b.Segment})
	}}
	injector := New(config)
	w := injector.Wrap(inner)
	for first := 0; first < packets; first += perBatch {
		var data []byte
		for i := range perBatch {
			data = append(data, packetFor(op, first+i)...)
		}
		if !sending {
			inner.incoming = append(inner.incoming, softroce.Datagrams{From: peer, Data: data, Segment: segment})
			continue
		}
		before := bytes.Clone(data)
		if err := w.Send(now, batchOf(data)); err != nil || !bytes.Equal(data, before) {
			t.Fatalf("Send gave %v, or changed its caller's memory", err)
		}
		clear(data)
	}
	for {
		if d, ok := w.Receive(now); ok {
			see(d)
		} else if len(inner.incoming) == 0 {
			now = w.Deadline()
			if now == cc.Never {
				o.counts = injector.Counts()
				return o
			}
		}
	}
}

func inBothDirections(t *testing.T, test func(t *testing.T, sending bool)) {
	t.Run("sending", func(t *testing.T) { test(t, true) })
	t.Run("receiving", func(t *testing.T) { test(t, false) })
}

func TestEachFaultDoesWhatItCounts(t *testing.T) {
	const packets, p, op = 4000, 0.1, roce.SendOnly | roce.Extended
	inBothDirections(t, func(t *testing.T, sending bool) {
		for _, config := range []Faults{{Loss: p}, {Duplicate: p}, {Reorder: p}, {Corrupt: p}, {Mark: p}, {Trim: p}} {
			o := pass(t, sending, config, op, packets)
			seen := Counts{Received: packets}
			if sending {
				seen = Counts{Sent: packets}
			}
			seen.Lost, seen.Duplicated = uint64(max(0, packets-len(o.seen))), uint64(max(0, len(o.seen)-packets))
			seen.LostData = seen.Lost
			for _, s := range o.seen {
				switch {
				case s.marked:
					seen.Marked++
				case s.after > 0:
					seen.Reordered++
				case len(s.packet) == roce.TrimmedSize:
					seen.Trimmed++
				case s.packet != string(packetFor(op, int(roce.ParseBTH([]byte(s.packet)).PSN))):
					seen.Corrupted++
				}
			}
			hit := seen.Lost + seen.Duplicated + seen.Reordered + seen.Corrupted + seen.Marked + seen.Trimmed
			if seen != o.counts || math.Abs(float64(hit)-p*packets) > 0.2*p*packets {
				t.Errorf("%+v: saw %+v, counted %+v", config, seen, o.counts)
			}
			if most := packets/perBatch + 3*int(hit); o.batches > most {
				t.Errorf("%+v: %d batches, want at most %d", config, o.batches, most)
			}
		}
	})
}

func TestTrimDropsOtherDataAndSparesControl(t *testing.T) {
	inBothDirections(t, func(t *testing.T, sending bool) {
		for op, lost := range map[roce.Opcode]uint64{
			roce.SendMiddle: perBatch, roce.UDSendOnly: perBatch,
			roce.Acknowledge: 0, roce.Acknowledge | roce.Extended: 0, roce.CNP: 0, roce.TrimNotice: 0,
		} {
			trimmed, dropped := pass(t, sending, Faults{Trim: 1}, op, perBatch), pass(t, sending, Faults{Loss: 1}, op, perBatch)
			if c := trimmed.counts; c.Lost != lost || c.Trimmed != 0 || len(trimmed.seen) != perBatch-int(lost) {
				t.Errorf("opcode %#x under Trim: %+v", op, c)
			}
			if c := dropped.counts; c.Lost != perBatch || c.LostData != lost {
				t.Errorf("opcode %#x under Loss: %+v", op, c)
			}
		}
	})
}

func TestDelayKeepsOrderAndBatches(t *testing.T) {
	inBothDirections(t, func(t *testing.T, sending bool) {
		o := pass(t, sending, Faults{Delay: time.Millisecond}, roce.SendOnly, 5*perBatch)
		if o.batches != 5 || len(o.seen) != 5*perBatch {
			t.Fatalf("%d packets in %d batches", len(o.seen), o.batches)
		}
		for i, s := range o.seen {
			if s != (sighting{packet: string(packetFor(roce.SendOnly, i)), after: time.Millisecond}) {
				t.Fatalf("packet %d is %+v", i, s)
			}
		}
	})
}

func TestSeedDecides(t *testing.T) {
	inBothDirections(t, func(t *testing.T, sending bool) {
		run := func(seed uint64) []sighting {
			return pass(t, sending, Faults{seed, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 5}, roce.SendOnly|roce.Extended, 200).seen
		}
		if !slices.Equal(run(1), run(1)) || slices.Equal(run(1), run(2)) {
			t.Error("the faults do not follow from the seed")
		}
	})
}

func TestRunsAreNotCopied(t *testing.T) {
	data := bytes.Repeat([]byte{1}, perBatch*segment)
	batch, sent := batchOf(data), 0
	injector := New(Faults{Loss: 0.3})
	w := injector.Wrap(&stub{onSend: func(b *softroce.Batch) {
		sent += b.Size
		for _, piece := range b.Pieces {
			clear(piece)
		}
	}})
	send := func() { _ = w.Send(start, batch) } // the stub never fails
	send()
	if injector.Counts().Lost == 0 || bytes.Count(data, []byte{0}) != sent {
		t.Errorf("%d bytes were sent, %d of them from the caller's memory: %+v", sent, bytes.Count(data, []byte{0}), injector.Counts())
	}
	if allocs := testutil.Allocations(0, 100, send); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestHeldPacketsAreBounded(t *testing.T) {
	before, injector := mem.Held(), New(Faults{Delay: time.Hour})
	w, batch := injector.Wrap(&stub{}), batchOf(make([]byte, 1<<16))
	for range maxHeld>>16 + 10 {
		if err := w.Send(start, batch); err != nil {
			t.Fatal(err)
		}
	}
	held, counts := mem.Held()-before, injector.Counts()
	if held > maxHeld || int64(counts.Sent-counts.Lost)*segment != held {
		t.Errorf("%d bytes are held: %+v", held, counts)
	}
	if err := w.Close(); err != nil || mem.Held() != before {
		t.Errorf("Close gave %v, and left %d bytes", err, mem.Held()-before)
	}
}

func TestSetAndCountsWhileWiresRun(t *testing.T) {
	const wires, batches = 3, 200
	injector := New(Faults{})
	var wg sync.WaitGroup
	var through [wires]uint64
	for i := range wires {
		wg.Go(func() {
			w := injector.Wrap(&stub{onSend: func(b *softroce.Batch) { through[i] += uint64(b.Size / segment) }})
			for k := range batches {
				_ = w.Send(start, batchOf(make([]byte, perBatch*segment))) // the stub never fails
				injector.Set(Faults{Loss: float64(k%2) / 2})
				if c := injector.Counts(); c.Lost > c.Sent {
					t.Errorf("%+v", c)
				}
			}
		})
	}
	wg.Wait()
	if c := injector.Counts(); c.Sent != wires*batches*perBatch || c.Lost == 0 || c.Sent-c.Lost != through[0]+through[1]+through[2] {
		t.Errorf("%+v, and %v came through", c, through)
	}
}

package softroce_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// TestReadsAndWritesUnderFaults moves blocks of random sizes. With half of the seeds, the memory
// is withdrawn on the way, and given another use.
func TestReadsAndWritesUnderFaults(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		for seed := range 2 * *seeds {
			accessUnderFaults(t, m, seed, []verbs.Op{verbs.OpRead, verbs.OpWrite}[seed%2], seed%4 >= 2)
		}
	})
}

func accessUnderFaults(t *testing.T, m mode, seed uint64, op verbs.Op, withdraws bool) {
	const count, slot, private = 40, 12 * testMTU, 0xff
	r := newRig(t, seed)
	upTo := func(p float64) float64 { return p * r.random.Float64() }
	r.faults.Set(netem.Faults{
		Loss: upTo(0.08), Duplicate: upTo(0.05), Reorder: upTo(0.05), Corrupt: upTo(0.02), Mark: upTo(0.2), Trim: upTo(0.05),
		Delay: time.Duration(upTo(200e3)),
	})
	here, there := make([]byte, count*slot), make([]byte, count*slot)
	source, target := there, here
	if op == verbs.OpWrite {
		source, target = here, there
	}
	for i, b := range r.bytes(len(source)) {
		source[i] = b >> 1
	}
	domain, err := r.b.NewDomain()
	r.must(err)
	mr, err := domain.Expose(there, 1<<40, true, true)
	r.must(err)
	cq, err := r.b.NewCQ(2)
	r.must(err)
	y, err := r.b.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: cq, Limits: verbs.Limits{SendDepth: 1, RecvDepth: 1, SendSGEs: 1}, Domain: domain})
	r.must(err)
	x, controller := r.a.newEnd(verbs.RC), newRecorder(cc.Bytes(testMTU<<r.random.IntN(7)), 0)
	reads := func(c *verbs.Connection) {
		c.Reads = 1 + int(seed)
		if withdraws { // the refusal may be lost, and is not repeated
			c.Retries = verbs.Forever - 1
		}
	}
	r.must(x.Connect(connection(r, m, r.b, y.Num(), reads, controller.install)))
	r.must(y.Connect(connection(r, m, r.a, x.Num(), reads)))

	want, total := make([]byte, len(target)), 0
	for i := range count {
		at, size := mr.Start(), 1+r.random.IntN(slot)
		at.Address += uint64(i * slot)
		total += copy(want[i*slot:], source[i*slot:][:size])
		_, err := x.PostSend([]verbs.Send{{ID: uint64(i), Op: op, Gather: []verbs.SGE{{Data: here[i*slot:][:size]}}, Remote: at, Signaled: true}})
		r.must(err)
	}
	if withdraws {
		r.runFor(time.Duration(upTo(1e6)))
		r.must(mr.Close())
		copy(there, bytes.Repeat([]byte{private}, len(there)))
	}
	r.until("the last completion", func() bool { return len(x.done) == count })
	r.runFor(time.Second)

	for i, c := range x.done {
		intact := withdraws && op == verbs.OpWrite || bytes.Equal(target[i*slot:][:slot], want[i*slot:][:slot])
		if c.ID != uint64(i) || c.Status == verbs.Success && !intact || c.Status != verbs.Success && !withdraws {
			t.Fatalf("seed %d: request %d completed as %+v, and its bytes are right: %v", seed, i, c, intact)
		}
	}
	switch {
	case withdraws && (bytes.Count(there, []byte{private}) != len(there) || bytes.Contains(here, []byte{private})):
		t.Fatalf("seed %d: memory was used after it had been withdrawn", seed)
	case !withdraws && int(controller.acked) < total:
		t.Fatalf("seed %d: the controller saw %d bytes of %d", seed, controller.acked, total)
	}
}

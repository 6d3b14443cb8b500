package verbstest

import (
	"bytes"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// newDomain returns a domain of the rig's second device.
func (r *rig) newDomain() verbs.Domain {
	exposer, ok := r.b.(verbs.Exposer)
	if !ok {
		r.Skip("the device has no READ and WRITE")
	}
	domain, err := exposer.NewDomain()
	r.must(err)
	return domain
}

// reach returns a queue pair of the first device that is connected to one in a domain.
func (r *rig) reach(domain verbs.Domain) *end {
	cq, err := r.b.NewCQ(16)
	r.must(err)
	x := r.newEnd(r.a, verbs.RC, usualLimits)
	y := r.newEndOn(r.b, verbs.QPConfig{Type: verbs.RC, CQ: cq, Limits: verbs.Limits{SendDepth: 1, RecvDepth: 1, SendSGEs: 1}, Domain: domain})
	reads := func(c *verbs.Connection) { c.Reads = 4 }
	x.connect(y, reads)
	y.connect(x, reads)
	return x
}

func (r *rig) expose(domain verbs.Domain, memory []byte, readable, writable bool) verbs.RemoteMR {
	return r.exposeFrom(domain, memory, 1<<60, readable, writable)
}

func (r *rig) exposeFrom(domain verbs.Domain, memory []byte, lowest uint64, readable, writable bool) verbs.RemoteMR {
	mr, err := domain.Expose(memory, lowest, readable, writable)
	r.must(err)
	return mr
}

func (e *end) access(id uint64, op verbs.Op, local verbs.SGE, start verbs.Remote, offset int) {
	start.Address += uint64(offset)
	e.send(verbs.Send{ID: id, Op: op, Gather: []verbs.SGE{local}, Remote: start, Signaled: true})
}

func testReadAndWrite(r *rig) {
	domain, mtu := r.newDomain(), r.mtu()
	there := r.bytes(100 * mtu)
	start := r.expose(domain, there, true, true).Start()
	for _, op := range []verbs.Op{verbs.OpRead, verbs.OpWrite} {
		x, offset := r.reach(domain), 1
		here := x.memory(len(there))
		wantHere, wantThere := bytes.Clone(here.Data), bytes.Clone(there)
		sizes := []int{1, 3, mtu - 1, mtu, mtu + 1, 3*mtu + 2, 70 * mtu}
		for i, size := range sizes {
			if op == verbs.OpRead {
				copy(wantHere[offset:][:size], wantThere[offset+5:])
			} else {
				copy(wantThere[offset+5:][:size], wantHere[offset:])
			}
			x.access(uint64(i), op, part(here, offset, offset+size), start, offset+5)
			offset += size + 1
		}
		for i := range sizes {
			x.expectSent(uint64(i))
		}
		if !bytes.Equal(here.Data, wantHere) || !bytes.Equal(there, wantThere) {
			r.Fatalf("operation %d left wrong bytes", op)
		}
	}
	r.expectQuiet()
}

func testRefusedAccess(r *rig) {
	domain, other, there := r.newDomain(), r.newDomain(), r.bytes(300)
	before := bytes.Clone(there)
	both, closed := r.expose(domain, there[:100], true, true).Start(), r.expose(domain, there, true, true)
	readable, writable := r.expose(domain, there, true, false).Start(), r.expose(domain, there, false, true).Start()
	stale := closed.Start()
	r.must(closed.Close())
	later := r.exposeFrom(domain, there, stale.Address+uint64(len(there)), true, true).Start()
	for name, c := range map[string]struct {
		domain verbs.Domain
		op     verbs.Op
		start  verbs.Remote
		offset int
	}{
		"a read past the end":       {domain, verbs.OpRead, both, 1},
		"a write past the end":      {domain, verbs.OpWrite, both, 1},
		"a read without the right":  {domain, verbs.OpRead, writable, 0},
		"a write without the right": {domain, verbs.OpWrite, readable, 0},
		"a stale key":               {domain, verbs.OpWrite, stale, 0},
		"a stale address":           {domain, verbs.OpWrite, verbs.Remote{Address: stale.Address, Key: later.Key}, 0},
		"another domain's key":      {other, verbs.OpWrite, both, 0},
	} {
		x := r.reach(c.domain)
		here := x.memory(100)
		mine := bytes.Clone(here.Data)
		x.access(1, c.op, here, c.start, c.offset)
		if got := x.take(1)[0].Status; got != verbs.RemoteAccess || !bytes.Equal(there, before) || !bytes.Equal(here.Data, mine) {
			r.Errorf("%s completed with %q, or changed memory", name, got)
		}
	}
}

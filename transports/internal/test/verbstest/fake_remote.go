package verbstest

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const fakeReads = 16

type fakeDomain struct {
	device  *FakeDevice
	windows map[uint32]*fakeWindow
	closed  bool
}

type fakeWindow struct {
	domain             *fakeDomain
	key                uint32
	memory             []byte
	readable, writable bool
}

// MaxReads implements verbs.Exposer.
func (*FakeDevice) MaxReads() int { return fakeReads }

// NewDomain implements verbs.Exposer.
func (d *FakeDevice) NewDomain() (verbs.Domain, error) {
	defer d.command(OpNewDomain)()
	if err := d.admit(OpNewDomain, d.closed); err != nil {
		return nil, err
	}
	d.domains++
	return &fakeDomain{device: d, windows: map[uint32]*fakeWindow{}}, nil
}

func (p *fakeDomain) Expose(b []byte, readable, writable bool) (verbs.RemoteMR, error) {
	d := p.device
	defer d.command(OpExpose)()
	if err := d.admit(OpExpose, d.closed || p.closed); err != nil {
		return nil, err
	}
	if err := d.lock(b); err != nil {
		return nil, err
	}
	d.fabric.lastKey++
	w := &fakeWindow{p, d.fabric.lastKey, b, readable, writable}
	p.windows[w.key] = w
	return w, nil
}

func (p *fakeDomain) Close() error {
	d := p.device
	defer d.command(OpClose)()
	if p.closed || d.closed {
		return nil
	}
	if len(p.windows) > 0 || slices.ContainsFunc(d.qps, func(qp *fakeQP) bool { return qp.domain == p }) {
		return d.misuse("a domain was closed before its windows and queue pairs")
	}
	p.closed = true
	d.domains--
	return d.count(OpClose)
}

func (w *fakeWindow) Start() verbs.Remote {
	start, _ := bounds(w.memory)
	return verbs.Remote{Address: uint64(start), Key: w.key}
}

func (w *fakeWindow) Close() error {
	d := w.domain.device
	defer d.command(OpClose)()
	if w.domain.windows[w.key] == nil || d.closed {
		return nil
	}
	delete(w.domain.windows, w.key)
	d.locked -= pinned(w.memory)
	return d.count(OpClose)
}

// serve carries out a peer's READ or WRITE, and returns how that completes.
func (qp *fakeQP) serve(s *pendingSend, reads int) verbs.Status {
	there := qp.domain.find(s)
	switch {
	case s.op == verbs.OpRead && (reads == 0 || reads > qp.conn.Reads):
		_ = qp.device.misuse("a peer may have %d READs in flight, and queue pair %d serves %d", reads, qp.num, qp.conn.Reads)
		fallthrough
	case there == nil:
		qp.fail()
		qp.device.raise(verbs.Event{Kind: verbs.QPFailed, QP: qp.num, Cause: "a peer broke the rules of access"})
		return verbs.RemoteAccess
	case s.op == verbs.OpRead:
		copy(s.gather[0].Data, there)
		qp.device.counters.Reads++
	default:
		copy(there, s.gather[0].Data)
		qp.device.counters.Writes++
	}
	qp.device.noteAccess(there)
	return verbs.Success
}

// find returns the memory of a READ or a WRITE, if that is allowed. p may be nil.
func (p *fakeDomain) find(s *pendingSend) []byte {
	if p == nil {
		return nil
	}
	w := p.windows[s.remote.Key]
	if w == nil || s.op == verbs.OpRead && !w.readable || s.op == verbs.OpWrite && !w.writable {
		return nil
	}
	offset := s.remote.Address - w.Start().Address
	if offset > uint64(len(w.memory)) || s.length > len(w.memory)-int(offset) {
		return nil
	}
	return w.memory[offset:][:s.length]
}

// Node is the device's NUMA node.
func (d *FakeDevice) Node() int { return int(d.node.Load()) }

// SetNode changes it from 0.
func (d *FakeDevice) SetNode(node int) { d.node.Store(int32(node)) }

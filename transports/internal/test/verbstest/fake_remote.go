package verbstest

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const fakeReads, firstRemoteKey = 16, 1 << 31

type fakeDomain struct {
	device  *FakeDevice
	windows int
	closed  bool
}

type fakeWindow struct {
	domain             *fakeDomain
	start              verbs.Remote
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
	return &fakeDomain{device: d}, nil
}

// Expose takes the first key that is free. Drivers use keys again too: erdma's is a bare index
// (erdma_create_stag), and those of mlx5, irdma and rxe add only 8 bits to one.
func (p *fakeDomain) Expose(b []byte, lowest uint64, readable, writable bool) (verbs.RemoteMR, error) {
	d := p.device
	defer d.command(OpExpose)()
	if err := d.admit(OpExpose, d.closed || p.closed); err != nil {
		return nil, err
	}
	if err := d.lock(b); err != nil {
		return nil, err
	}
	local, _ := bounds(b)
	start := verbs.Remote{Address: lowest + (uint64(local)-lowest)%pageSize, Key: firstRemoteKey}
	for d.windows[start.Key] != nil {
		start.Key++
	}
	w := &fakeWindow{p, start, b, readable, writable}
	d.windows[start.Key] = w
	p.windows++
	return w, nil
}

func (p *fakeDomain) Close() error {
	d := p.device
	defer d.command(OpClose)()
	if p.closed || d.closed {
		return nil
	}
	if p.windows > 0 || slices.ContainsFunc(d.qps, func(qp *fakeQP) bool { return qp.domain == p }) {
		return d.misuse("a domain was closed before its windows and queue pairs")
	}
	p.closed = true
	d.domains--
	return d.count(OpClose)
}

func (w *fakeWindow) Start() verbs.Remote { return w.start }

func (w *fakeWindow) Close() error {
	d := w.domain.device
	defer d.command(OpClose)()
	if d.windows[w.start.Key] != w || d.closed {
		return nil
	}
	delete(d.windows, w.start.Key)
	w.domain.windows--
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
	w := p.device.windows[s.remote.Key]
	if w == nil || w.domain != p || s.op == verbs.OpRead && !w.readable || s.op == verbs.OpWrite && !w.writable {
		return nil
	}
	offset := s.remote.Address - w.start.Address
	if offset > uint64(len(w.memory)) || s.length > len(w.memory)-int(offset) {
		return nil
	}
	return w.memory[offset:][:s.length]
}

// DelayWrites keeps the device's WRITEs on their way, as a congested path could, or lets them arrive.
func (d *FakeDevice) DelayWrites(delay bool) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	d.delaysWrites = delay
}

// Node is the device's NUMA node.
func (d *FakeDevice) Node() int { return int(d.node.Load()) }

// SetNode changes it from 0.
func (d *FakeDevice) SetNode(node int) { d.node.Store(int32(node)) }

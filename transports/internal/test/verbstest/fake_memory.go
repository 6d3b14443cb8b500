package verbstest

import (
	"fmt"
	"slices"
	"syscall"
	"unsafe"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// pageSize is fixed, so that a limit runs out at the same call on any machine.
const pageSize = 4096

type fakeMR struct {
	device *FakeDevice
	key    uint32
	memory []byte
}

// Register implements verbs.Device.
func (d *FakeDevice) Register(b []byte) (verbs.MR, error) {
	defer d.command(OpRegister)()
	if err := d.admit(OpRegister, d.closed); err != nil {
		return nil, err
	}
	if err := d.lock(b); err != nil {
		return nil, err
	}
	d.fabric.lastKey++
	mr := &fakeMR{device: d, key: d.fabric.lastKey, memory: b}
	d.mrs[mr.key] = mr
	return mr, nil
}

// lock counts b against the memlock limit.
func (d *FakeDevice) lock(b []byte) error {
	if len(b) == 0 {
		return d.misuse("Register of no memory")
	}
	if limit := d.config.Memlock; limit > 0 && d.locked+pinned(b) > limit {
		return fmt.Errorf("%s: register %d bytes: %w: %d of the memlock limit's %d bytes are in use; raise it with ulimit -l",
			d.info.Name, len(b), syscall.ENOMEM, d.locked, limit)
	}
	d.locked += pinned(b)
	return nil
}

func (m *fakeMR) Key() uint32 { return m.key }

func (m *fakeMR) Close() error {
	d := m.device
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if d.mrs[m.key] == nil {
		return nil
	}
	for _, qp := range d.qps {
		if qp.uses(m.key) {
			_ = d.misuse("region %d was closed while queue pair %d has requests in it", m.key, qp.num)
		}
	}
	delete(d.mrs, m.key)
	d.locked -= pinned(m.memory)
	return d.count(OpClose)
}

// uses reports whether a pending request names the key.
func (qp *fakeQP) uses(key uint32) bool {
	for i := range qp.sends.Len() {
		if slices.ContainsFunc(qp.sends.At(i).gather, func(s verbs.SGE) bool { return s.Key == key }) {
			return true
		}
	}
	for i := range qp.recvs.Len() {
		if qp.recvs.At(i).Into.Key == key {
			return true
		}
	}
	return false
}

// mayAccess reports whether the SGE lies in the region that its key names.
func (d *FakeDevice) mayAccess(s verbs.SGE) bool {
	mr := d.mrs[s.Key]
	if mr == nil {
		_ = d.misuse("key %d is not that of an open region of this device", s.Key)
		return false
	}
	start, end := bounds(s.Data)
	if first, last := bounds(mr.memory); start < first || end > last {
		_ = d.misuse("an SGE of %d bytes is not within region %d", len(s.Data), s.Key)
		return false
	}
	return true
}

func bounds(b []byte) (start, end uintptr) {
	start = uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return start, start + uintptr(len(b))
}

// pinned is what the kernel would charge for b: every page that it touches.
func pinned(b []byte) int64 {
	start, end := bounds(b)
	return int64((end+pageSize-1)/pageSize-start/pageSize) * pageSize
}

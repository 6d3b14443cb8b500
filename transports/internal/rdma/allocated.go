package rdma

import (
	"errors"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// adoptions are the regions of mem.Alloc that a device has met.
type adoptions struct {
	mu sync.Mutex
	// regions has, by a region's first byte, its registration: nil while that is
	// under way, and for good if it failed.
	regions map[*byte]verbs.MR
}

// Allocated describes data if it comes from mem.Alloc and the device can send it
// from where it lies. The caller then owns a reference to the returned buffer.
//
// A region is registered in the background when it is first met, unless that
// would take scarce locked memory from connections. Until then its data is copied.
func (m *Memory) Allocated(data []byte) (verbs.SGE, *mem.Buffer) {
	if m.arena == nil || m.Scarce() {
		return verbs.SGE{}, nil
	}
	b, region := mem.FindAllocated(data)
	if b == nil {
		return verbs.SGE{}, nil
	}
	if mr := m.registration(region); mr != nil {
		return verbs.SGE{Data: data, Key: mr.Key()}, b
	}
	b.Release()
	return verbs.SGE{}, nil
}

func (m *Memory) registration(region []byte) verbs.MR {
	a := &m.adopted
	a.mu.Lock()
	mr, met := a.regions[&region[0]]
	if !met {
		a.regions[&region[0]] = nil
	}
	a.mu.Unlock()
	if !met {
		m.background(func() {
			if mr, err := m.device.Register(region); err == nil {
				a.mu.Lock()
				defer a.mu.Unlock()
				a.regions[&region[0]] = mr
			}
		})
	}
	return mr
}

// close must follow all that runs in the background.
func (a *adoptions) close() (err error) {
	for _, mr := range a.regions {
		if mr != nil {
			err = errors.Join(err, mr.Close())
		}
	}
	return err
}

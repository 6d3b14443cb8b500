package rdma

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// registrations are the application's arenas, as one NIC has them. They are an [arenas.Watcher].
type registrations struct {
	device verbs.Device
	mu     sync.Mutex
	all    map[*arenas.Arena]*registration
}

// A registration has its mr or its err once done is closed.
type registration struct {
	done  chan struct{}
	mr    verbs.MR
	err   error
	close func() error
}

// watchArenas is for a NIC in real time. Large arenas take seconds, and are copied meanwhile.
func (m *Memory) watchArenas() {
	m.arenas = &registrations{device: m.device, all: make(map[*arenas.Arena]*registration)}
	arenas.Watch(m.arenas)
}

func (r *registrations) Add(a *arenas.Arena) func() error {
	reg := &registration{done: make(chan struct{})}
	reg.close = sync.OnceValue(func() error {
		<-reg.done
		if reg.err != nil {
			return nil
		}
		return reg.mr.Close()
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all[a] = reg
	go func() {
		defer close(reg.done)
		reg.mr, reg.err = r.device.Register(a.Memory)
	}()
	return func() error {
		<-reg.done
		return reg.err
	}
}

func (r *registrations) Remove(a *arenas.Arena) (err error) {
	if reg := r.of(a); reg != nil {
		err = reg.close()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.all, a)
	return err
}

// close goes on watching until the device has let go, so that closing an arena waits for that.
func (r *registrations) close() {
	for stopped := false; r != nil; stopped = true {
		r.mu.Lock()
		all := slices.Collect(maps.Keys(r.all))
		r.mu.Unlock()
		for _, a := range all {
			_ = r.Remove(a) // closing the device frees what this could not
		}
		if stopped {
			return
		}
		arenas.Unwatch(r)
	}
}

func (r *registrations) of(a *arenas.Arena) *registration {
	if r == nil || a == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.all[a]
}

// InArena describes data if the device can use it where it lies: if it is a soft one, or has
// registered the arena of data.
func (m *Memory) InArena(data []byte) (verbs.SGE, bool) {
	if m.arena == nil {
		return verbs.SGE{Data: data}, true
	}
	a, _ := arenas.Find(data)
	if reg := m.arenas.of(a); reg != nil {
		select {
		case <-reg.done:
			if reg.err == nil {
				return verbs.SGE{Data: data, Key: reg.mr.Key()}, true
			}
		default:
		}
	}
	return verbs.SGE{}, false
}

// awaitArena returns when the device has tried to register a, or ctx has ended.
func (m *Memory) awaitArena(ctx context.Context, a *arenas.Arena) {
	if reg := m.arenas.of(a); reg != nil {
		select {
		case <-reg.done:
		case <-ctx.Done():
		}
	}
}

package rdma

import (
	"errors"
	"slices"
	"sync"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
)

// A group is one engine for several devices, so that a connection which has them all needs one lock.
type group struct {
	// The driver's lock guards these.
	set      *poll.Set
	adapters []*Adapter
	timers   wheel.Wheel

	mu     sync.Mutex
	places map[place]*groupEntry
}

type groupEntry struct {
	adapter *Adapter
	users   int
}

func newGroup() (*group, error) {
	set, err := poll.NewSet()
	if err != nil {
		return nil, err
	}
	return &group{set: set, places: make(map[place]*groupEntry)}, nil
}

// acquire shares the adapter of a place, which open makes if it has none that works.
func (g *group) acquire(d *driver.Driver, at place, open func() (*Adapter, error)) (_ *Adapter, release func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.places[at]
	if e == nil || e.adapter.failed.Load() {
		e = new(groupEntry)
		if e.adapter, err = open(); err != nil {
			return nil, nil, err
		}
		d.Do(func() {
			g.adapters = append(g.adapters, e.adapter)
			for _, interest := range e.adapter.interests {
				err = errors.Join(err, g.set.Add(interest.FD))
			}
		})
		if err != nil {
			g.remove(d, e.adapter)
			return nil, nil, err
		}
		g.places[at] = e
	}
	e.users++
	return e.adapter, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		e.users--
		if e.users > 0 {
			return
		}
		if g.places[at] == e {
			delete(g.places, at)
		}
		g.remove(d, e.adapter)
	}, nil
}

func (g *group) remove(d *driver.Driver, a *Adapter) {
	d.Do(func() {
		g.adapters = slices.DeleteFunc(g.adapters, func(other *Adapter) bool { return other == a })
		for _, interest := range a.interests {
			_ = g.set.Remove(interest.FD) // it fails if Add did
		}
	})
	_ = a.Close() // nobody is left to tell
}

// Receive implements [driver.Engine].
func (g *group) Receive(now cc.Time) (active bool) {
	for _, a := range g.adapters {
		active = a.Receive(now) || active
	}
	return active
}

// Flush implements [driver.Engine].
func (g *group) Flush(now cc.Time) {
	g.timers.Run(now)
	for _, a := range g.adapters {
		a.Flush(now)
	}
}

// Deadline implements [driver.Engine].
func (g *group) Deadline() cc.Time {
	deadline := g.timers.Deadline()
	for _, a := range g.adapters {
		deadline = min(deadline, a.Deadline())
	}
	return deadline
}

// Arm implements [driver.Engine].
func (g *group) Arm() []poll.Interest {
	for _, a := range g.adapters {
		a.Arm()
	}
	return g.set.Interests()
}

// Close implements [driver.Engine]. Its adapters have all been released.
func (g *group) Close() error { return g.set.Close() }

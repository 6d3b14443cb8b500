package driver

import (
	"errors"
	"sync"
)

// Shared keeps drivers for each key, each for as long as anyone uses it. It is
// empty at its zero value, and safe for concurrent use.
type Shared[K comparable, E Engine] struct {
	mu      sync.Mutex
	entries map[slot[K]]*sharedEntry[E]
}

// A slot is the place of one of a key's drivers, which are numbered from 0.
type slot[K comparable] struct {
	key    K
	number int
}

type sharedEntry[E Engine] struct {
	driver *Driver
	engine E
	users  int
	// retired says that it gets no more users.
	retired bool
}

// Spread returns the least used of the first n drivers of key, and its engine. If
// one of them is not there, open makes it; if that fails, another will do. An n of 0
// counts as 1. Call release, once, when done with them.
func (s *Shared[K, E]) Spread(key K, n int, open func() (E, error)) (d *Driver, engine E, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var at slot[K]
	var entry *sharedEntry[E]
	vacant := -1
	for number := max(n, 1) - 1; number >= 0; number-- {
		if e := s.entries[slot[K]{key, number}]; e == nil || e.retired {
			vacant = number
		} else if entry == nil || e.users <= entry.users {
			at, entry = slot[K]{key, number}, e
		}
	}
	if vacant >= 0 {
		if fresh, err := s.fill(slot[K]{key, vacant}, open); err == nil {
			at, entry = slot[K]{key, vacant}, fresh
		} else if entry == nil {
			return nil, engine, nil, err
		}
	}
	entry.users++
	return entry.driver, entry.engine, func() { s.release(at, entry) }, nil
}

func (s *Shared[K, E]) fill(at slot[K], open func() (E, error)) (*sharedEntry[E], error) {
	engine, err := open()
	if err != nil {
		return nil, err
	}
	d, err := New(engine)
	if err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	if s.entries == nil {
		s.entries = make(map[slot[K]]*sharedEntry[E])
	}
	s.entries[at] = &sharedEntry[E]{driver: d, engine: engine}
	return s.entries[at], nil
}

func (s *Shared[K, E]) release(at slot[K], entry *sharedEntry[E]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry.users--
	if entry.users == 0 {
		if s.entries[at] == entry {
			delete(s.entries, at)
		}
		_ = entry.driver.Close() // nobody is left to tell
	}
}

// Retire has a new driver take the place of d among those of key. d keeps its users.
func (s *Shared[K, E]) Retire(key K, d *Driver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for at, entry := range s.entries {
		if at.key == key && entry.driver == d {
			entry.retired = true
		}
	}
}

package driver

import (
	"errors"
	"sync"
)

// Shared keeps one driver for each key, for as long as anyone uses it. It is
// empty at its zero value, and safe for concurrent use.
type Shared[K comparable, E Engine] struct {
	mu      sync.Mutex
	entries map[K]*sharedEntry[E]
}

type sharedEntry[E Engine] struct {
	driver *Driver
	engine E
	users  int
}

// Acquire returns the driver of key and its engine, which open makes if there is
// none. Call release, once, when done with them.
func (s *Shared[K, E]) Acquire(key K, open func() (E, error)) (d *Driver, engine E, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.entries[key]
	if entry == nil {
		if engine, err = open(); err != nil {
			return nil, engine, nil, err
		}
		if d, err = New(engine); err != nil {
			return nil, engine, nil, errors.Join(err, engine.Close())
		}
		if s.entries == nil {
			s.entries = make(map[K]*sharedEntry[E])
		}
		entry = &sharedEntry[E]{driver: d, engine: engine}
		s.entries[key] = entry
	}
	entry.users++
	return entry.driver, entry.engine, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if entry.users--; entry.users == 0 {
			s.forget(key, entry)
			_ = entry.driver.Close() // nobody is left to tell
		}
	}, nil
}

// Retire makes the next Acquire of key open a new engine, if d is its driver.
func (s *Shared[K, E]) Retire(key K, d *Driver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if entry := s.entries[key]; entry != nil && entry.driver == d {
		s.forget(key, entry)
	}
}

func (s *Shared[K, E]) forget(key K, entry *sharedEntry[E]) {
	if s.entries[key] == entry {
		delete(s.entries, key)
	}
}

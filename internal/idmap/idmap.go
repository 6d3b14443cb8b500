// Package idmap is a map for keys that are handed out in sequence and mostly
// live briefly, such as stream numbers. Those index an array; the few that
// collide there go to an ordinary map.
package idmap

import (
	"iter"
	"maps"
	"slices"
)

const (
	minSlots = 8
	maxSlots = 1024
)

// Map is empty at its zero value.
type Map[K ~uint32 | ~uint64, V any] struct {
	slots    []slot[K, V] // its length is a power of two
	overflow map[K]*V
	size     int
}

type slot[K, V any] struct {
	key   K
	value *V
}

// Len is the number of entries.
func (m *Map[K, V]) Len() int { return m.size }

// Get returns nil if key is absent.
func (m *Map[K, V]) Get(key K) *V {
	if m.size == 0 {
		return nil
	}
	if s := m.slot(key); s.key == key && s.value != nil {
		return s.value
	}
	return m.overflow[key]
}

// Put adds an entry. The key must be absent and the value not nil.
func (m *Map[K, V]) Put(key K, value *V) {
	if 4*m.size >= len(m.slots) && len(m.slots) < maxSlots {
		old := m.slots
		m.slots = make([]slot[K, V], max(minSlots, 2*len(old)))
		for _, s := range old {
			if s.value != nil {
				*m.slot(s.key) = s
			}
		}
	}
	m.size++
	s := m.slot(key)
	if s.value != nil {
		// The newcomer keeps the slot: the old entry has proved long-lived.
		if m.overflow == nil {
			m.overflow = make(map[K]*V)
		}
		m.overflow[s.key] = s.value
	}
	*s = slot[K, V]{key, value}
}

// Take removes an entry and returns its value, or nil if key is absent.
func (m *Map[K, V]) Take(key K) *V {
	if m.size == 0 {
		return nil
	}
	var value *V
	if s := m.slot(key); s.key == key && s.value != nil {
		value, s.value = s.value, nil
	} else {
		value = m.overflow[key]
		if value != nil {
			delete(m.overflow, key)
		} else {
			return nil
		}
	}
	m.size--
	return value
}

// Keys returns the keys in order, so that what is done to all entries replays.
func (m *Map[K, V]) Keys() []K {
	keys := slices.AppendSeq(make([]K, 0, m.size), maps.Keys(m.overflow))
	for _, s := range m.slots {
		if s.value != nil {
			keys = append(keys, s.key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Recent yields the values in the array, which are all but those that others have displaced.
func (m *Map[K, V]) Recent() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for _, s := range m.slots {
			if s.value != nil && !yield(s.value) {
				return
			}
		}
	}
}

func (m *Map[K, V]) slot(key K) *slot[K, V] { return &m.slots[int(key)&(len(m.slots)-1)] }

package observe

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/transports"
)

// Watching is set, for good, once the process has a page of rpc/debug.
var Watching atomic.Bool

// Sources has what that page shows besides connections: groups, ranks, and calls that wait for a connection.
var Sources Set[*Source]

// A Source adds its part to a snapshot.
type Source func(*snapshot.Process)

// Show puts f among the sources, until remove is called.
func Show(f Source) (remove func()) {
	Sources.Add(&f)
	return func() { Sources.Remove(&f) }
}

// A Set is safe for concurrent use.
type Set[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{}
}

// Add puts v in the set.
func (s *Set[T]) Add(v T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = make(map[T]struct{})
	}
	s.members[v] = struct{}{}
}

// Remove takes v out.
func (s *Set[T]) Remove(v T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, v)
}

// All returns the members, in no order.
func (s *Set[T]) All() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.members))
}

// Traffic returns the part of a link's statistics that a snapshot has.
func Traffic(s transports.Stats) snapshot.Traffic {
	return snapshot.Traffic{
		RTT: s.RTT, Packets: s.Packets, Retransmissions: s.Retransmissions, Timeouts: s.Timeouts, Marks: s.Marks,
		Duplicates: s.Duplicates, Spurious: s.Spurious,
	}
}

// Text returns the start of an error's text, which may be a peer's and of any length, or nothing for nil.
func Text(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.2000s", err.Error())
}

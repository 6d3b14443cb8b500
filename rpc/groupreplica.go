package rpc

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
)

// A Replica is what a member keeps on disk for a group with a [GroupName]. Without one, a server
// that restarts is like one that is new.
type Replica interface {
	// Save returns once the promise would survive a crash. From then on the replica must refuse any
	// ordinary call by which a writer of a lower term would change it.
	Save(Promise) error
	// Position returns the term and the number of the last call whose effects would survive a crash,
	// with those of all the calls before it. Both are 0 if there is none. No group call runs meanwhile.
	Position() (term, number uint64, err error)
}

// A Promise is what a member must remember of a named group's writers.
type Promise struct {
	// Term is the lowest that it still follows.
	Term uint64
	// Complete says that it has lost nothing that it has acknowledged. Until then it does not count
	// toward the majority that a new writer needs. A replica that loses any of its state must
	// register with this set to false.
	Complete bool
}

// RegisterReplica has r keep the state of the group of that name. saved is what it was last given to
// save, or the zero value. Call it before Serve: it panics if the name has a replica or a writer already.
func (s *Server) RegisterReplica(name string, r Replica, saved Promise) {
	replica := group.Replica{Promise: group.Promise(saved), Position: r.Position, Save: func(p group.Promise) error { return r.Save(Promise(p)) }}
	if name == "" || !s.groups.Register(name, replica) {
		panic(fmt.Sprintf("rpc: the group name %q is empty or in use; register each replica once, before Serve", name))
	}
}

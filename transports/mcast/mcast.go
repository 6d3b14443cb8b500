// Package mcast has the vocabulary of group calls, which programs make through
// rpc.DialGroup, and the replicating [Switch] that "verbatim switch" runs.
//
// Each member of a group has a connection of its own, of any transport. Members that
// keep up share a feed as well, on which the sender transmits each call once: through
// a switch, by multicast, or along a chain. The [Mode] says which, and a member's [State]
// whether it is on the feed.
package mcast

import (
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Mode says how calls reach the members. All have the same semantics.
type Mode string

// The modes.
const (
	// Auto fans small calls out. For large ones it takes Switched or else Multicast, if one
	// proves to work.
	Auto Mode = ""
	// Switched sends on one RC queue pair to a switch, which makes the copies.
	Switched Mode = "switch"
	// Multicast sends UD datagrams to an IP multicast group, and repairs their loss.
	Multicast Mode = "multicast"
	// Chain sends to the first member over TCP, and each member relays to the next.
	Chain Mode = "chain"
	// FanOut sends to each member in turn, from one serialization.
	FanOut Mode = "fanout"
)

// Status describes a group at one moment.
type Status struct {
	// Mode is FanOut unless a feed is working. Cause says why no better mode is in
	// use, and is nil if none is wanted.
	Mode    Mode
	Cause   error
	Members []MemberStatus
	// Position is the number of the latest call. A group numbers its calls from 1, and
	// one with a name goes on from those of its last writer.
	Position uint64
	// Name is the group's, if it has one, and Term is then that of this writer.
	Name string
	Term uint64
	// Feed describes the flow of the feed, if there is one and its device shows it.
	Feed cc.Stats
}

// MemberStatus describes one member.
type MemberStatus struct {
	Target string
	State  State
	// Epoch counts the times that the group has connected to it.
	Epoch uint64
	// Position is the number of the last call that it is known to have run. If it is behind
	// in a group with a name, that may be an earlier writer's call which the group has left out.
	Position uint64
	// Behind says that it lacks calls which the group cannot replay. The application must
	// bring it up to date, and admit it.
	Behind bool
	// Cause says why it is behind or down, or was last taken off a feed.
	Cause error
	// LagBytes is the size of the settled calls that it has yet to answer, with the
	// others' replies to them.
	LagBytes int64
	// Evictions counts the times that it has fallen too far behind.
	Evictions uint64
}

// A State says how a member gets calls.
type State uint8

// The states.
const (
	// Down members get none. They still count toward the default quorum.
	Down State = iota
	// Unicast members get each call on their own connections.
	Unicast
	// Shared members get calls from the feed.
	Shared
)

func (s State) String() string {
	if s > Shared {
		return fmt.Sprintf("state %d", s)
	}
	return [...]string{"down", "unicast", "shared"}[s]
}

// The causes that the error of a group call, or of one member, may wrap.
var (
	// ErrNotSent is the answer of a member that is up, to a call that was not sent
	// since too many others are down.
	ErrNotSent = errors.New("the call was not sent, since too few members are up for its quorum")
	// ErrDown is wrapped in the answer of a member that was down when the call was made.
	ErrDown = errors.New("the member is down")
	// ErrBehind is wrapped when a member lacks calls that others have run, or may do so.
	ErrBehind = errors.New("the member has missed calls")
	// ErrEvicted is wrapped when a member fell too far behind.
	ErrEvicted = errors.New("the member was evicted")
	// ErrRemoved says that a member was taken out of the group.
	ErrRemoved = errors.New("the member was removed from the group")
	// ErrFenced is wrapped when a newer writer has taken over a group's name.
	ErrFenced = errors.New("a newer writer has taken the group over")
	// ErrClosed says that the group was closed.
	ErrClosed = errors.New("the group was closed")
)

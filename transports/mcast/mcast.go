// Package mcast has the vocabulary of group calls, which programs make through
// rpc.DialGroup, and the replicating [Switch] that "verbatim switch" runs.
//
// Each member of a group has a connection of its own, of any transport. Members that
// keep up share a feed as well, on which the sender transmits each call once: through
// a switch, or by multicast. The [Mode] says which, and a member's [State] whether it
// is on the feed.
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
	// Auto takes the first of the others that proves to work.
	Auto Mode = ""
	// Switched sends on one RC queue pair to a switch, which makes the copies.
	Switched Mode = "switch"
	// Multicast sends UD datagrams to an IP multicast group, and repairs their loss.
	Multicast Mode = "multicast"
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
	// Position is the number of the latest call. A group numbers its calls from 1.
	Position uint64
	// Feed describes the flow of the feed, if there is one and its device shows it.
	Feed cc.Stats
}

// MemberStatus describes one member.
type MemberStatus struct {
	Target string
	State  State
	// Epoch counts the times that the group has connected to it.
	Epoch uint64
	// Position is the number of the last call that it is known to have run.
	Position uint64
	// Behind says that it lacks calls which the group cannot replay. The application must
	// bring it up to date, and admit it.
	Behind bool
	// Cause says why it is behind or down, or was last taken off a feed.
	Cause error
	// LagBytes is the size of the settled calls that it has yet to answer, with the
	// others' replies to them.
	LagBytes int64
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
	// ErrClosed says that the group was closed.
	ErrClosed = errors.New("the group was closed")
)

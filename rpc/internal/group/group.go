// Package group carries one sender's calls to a group of members: to each, in order,
// at most once, and none after one that it has missed.
//
// The sender numbers its calls and keeps them in a log. Each member has an ordinary
// connection, on which it answers the calls in order, and on which the sender can give it any
// call from the log. That alone keeps every promise.
//
// A feed is only a cheaper way to deliver: the sender transmits a call once, through a
// replicating switch, by multicast or along a chain of the members. It may be given up at any
// moment, since the connections then repeat what is unanswered, and members drop what they
// already have.
package group

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A Policy holds a group's choices. Zero fields are defaults.
type Policy struct {
	// Name has the sender take over from earlier ones of that name.
	Name string
	Mode mcast.Mode
	// Switch is the address of the switch that the sender connects to. Below has, by
	// a member's target, the further switches on the way to it, in order.
	Switch string
	Below  map[string][]string
	// Patience is how long a member or a feed may hold the others back.
	Patience time.Duration
	// A member is evicted when it has yet to answer MaxLagBytes of calls that have
	// been settled, or one that was settled MaxLagTime ago.
	MaxLagBytes int64
	MaxLagTime  time.Duration
	// ManualRejoin leaves a member that is down out of the group until Add.
	ManualRejoin bool
	// Commutative lets a member go on after calls that it has missed.
	Commutative bool
}

// The defaults of a Policy.
const (
	DefaultPatience    = 500 * time.Millisecond
	DefaultMaxLagBytes = 256 << 20
	DefaultMaxLagTime  = 30 * time.Second
)

// longestPatience is as good as endless, and can be multiplied.
const longestPatience = 30 * 24 * time.Hour

// Check finds the mistakes in p and the members' targets that show without a peer.
func (p *Policy) Check(targets []string) error {
	for i, target := range targets {
		if slices.Contains(targets[:i], target) {
			return fmt.Errorf("%s is listed twice, and would count twice toward a quorum", target)
		}
	}
	switch p.Mode {
	case mcast.Auto, mcast.Switched, mcast.Multicast, mcast.Chain, mcast.FanOut:
	default:
		return fmt.Errorf("unknown mode %q; choose from %s, %s, %s, %s", p.Mode, mcast.Switched, mcast.Multicast, mcast.Chain, mcast.FanOut)
	}
	switch {
	case len(targets) == 0:
		return errors.New("a group needs at least one member")
	case len(p.Name) > maxName || !utf8.ValidString(p.Name):
		return fmt.Errorf("a group's name must be UTF-8 of at most %d bytes", maxName)
	case p.Name != "" && p.Commutative:
		return errors.New("a group with a name keeps positions, and one with rpc.Commutative does not; drop one of the two options")
	case p.Switch == "" && (p.Mode == mcast.Switched || len(p.Below) > 0):
		return errors.New("the sender has no switch to connect to; run \"verbatim switch\", and give its address with rpc.Switch")
	case p.Patience < 0 || p.MaxLagBytes < 0 || p.MaxLagTime < 0:
		return errors.New("a group's patience and its bounds on lag cannot be negative")
	case min(cmp.Or(p.Patience, DefaultPatience), cmp.Or(p.MaxLagTime, DefaultMaxLagTime)) < time.Millisecond:
		return errors.New("a group's patience and its bound on lag in time must be at least time.Millisecond")
	}
	switches := slices.Concat(slices.Collect(maps.Values(p.Below))...)
	if p.Switch != "" {
		switches = append(switches, p.Switch)
	}
	for _, address := range switches {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("a switch's address is host:port, not %q", address)
		}
	}
	return nil
}

package rpc

import (
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A GroupOption configures [DialGroup]. Every [DialOption] is one, and applies to
// each member. Unary interceptors run once around a group call.
type GroupOption interface{ applyGroup(*groupConfig) }

type groupConfig struct {
	*dialConfig
	policy group.Policy
	// plain has the options that are also those of the members' plain connections.
	plain []DialOption
}

type groupOption func(*group.Policy)

func (f groupOption) applyGroup(c *groupConfig) { f(&c.policy) }
func (f dialOption) applyGroup(c *groupConfig)  { c.plain = append(c.plain, f) }
func (f option) applyGroup(c *groupConfig)      { c.plain = append(c.plain, f) }

func configureGroup(opts []GroupOption) *groupConfig {
	cfg := new(groupConfig)
	for _, opt := range opts {
		opt.applyGroup(cfg)
	}
	cfg.dialConfig = configureDial("", cfg.plain)
	return cfg
}

// GroupName makes the group the writer of that name. It takes over from the last, whose calls
// then fail with [mcast.ErrFenced], and numbers its own from where that one stopped. No call that a
// majority has acknowledged is left out. Members that lack such calls wait for [Group.Admit].
// A name is UTF-8 of at most 256 bytes.
//
// Each connection to a member starts with a unary call of "/verbatim.Group/Claim", whose request is
// the name, as a string. It has the metadata of the context of [DialGroup], and passes through the
// interceptors of both ends. A server that fails it keeps its current writer.
func GroupName(name string) GroupOption {
	return groupOption(func(p *group.Policy) { p.Name = name })
}

// GroupMode names how calls reach the members: "switch", "multicast", "chain" or "fanout". By
// default small calls go by fan-out, and large ones by the first of the first two that proves to
// work. In any mode a group carries on by fan-out while that mode fails, and goes back when it works.
func GroupMode(mode mcast.Mode) GroupOption {
	return groupOption(func(p *group.Policy) { p.Mode = mode })
}

// Switch gives the address of a "verbatim switch", which copies the group's packets.
func Switch(address string) GroupOption {
	return groupOption(func(p *group.Policy) { p.Switch = address })
}

// SwitchesTo puts further switches, in order, between the first and a member. Members
// whose paths start alike share those switches, which makes a tree.
func SwitchesTo(target string, addresses ...string) GroupOption {
	return groupOption(func(p *group.Policy) {
		if p.Below == nil {
			p.Below = make(map[string][]string)
		}
		p.Below[target] = addresses
	})
}

// Patience is how long a feed may hold calls back before the group goes around it: 500 ms by
// default. A call that does not need every member waits for about a hundredth of that. A member
// that has fallen behind returns to the feed when it has kept up for this long.
func Patience(d time.Duration) GroupOption {
	return groupOption(func(p *group.Policy) { p.Patience = d })
}

// MaxLag bounds how far a member may fall behind the calls that have returned: 256 MiB
// and 30 s by default, which 0 keeps. Past either it is evicted. The group holds those
// calls meanwhile, and the others' replies count too, so this bounds its memory. While a
// member is down, the group holds as much of its latest calls, to replay them.
func MaxLag(bytes int64, age time.Duration) GroupOption {
	return groupOption(func(p *group.Policy) { p.MaxLagBytes, p.MaxLagTime = bytes, age })
}

// ManualRejoin keeps a member that is down out of the group until the application has
// brought it up to date, and calls [Group.Admit].
//
// In such a group, [Group.Add] of a member that is down is short for Admit at the latest call, so
// make no calls between bringing it up to date and adding it. If that fails and the group then makes
// more calls, only Admit lets the member in. With a [GroupName], Add never admits a member.
func ManualRejoin() GroupOption { return groupOption(func(p *group.Policy) { p.ManualRejoin = true }) }

// Commutative lets a member that has missed calls go on with the next, count toward
// quorums and supply replies. Nothing is replayed. It is for a store whose writes may be
// applied in any order, and whose members find by themselves what they lack. A handler can tell
// that it has missed calls: the First of its call's [transports.Membership] is then above 1.
func Commutative() GroupOption { return groupOption(func(p *group.Policy) { p.Commutative = true }) }

// ObserveGroups has [DialGroup] call f with the group that it is about to return, so that a package
// can report its status. Other clients ignore it.
func ObserveGroups(f func(*Group)) DialOption {
	return dialOption(func(c *dialConfig) { c.groupObservers = append(c.groupObservers, f) })
}

// RelayTo lets a server pass the calls of a chain on to any port in these networks, and to no
// other. With none it never relays. By default it relays only to its own port on its own
// subnet, and on loopback for a writer that is on its own machine.
func RelayTo(networks ...netip.Prefix) ServerOption {
	return serverOption(func(c *serverConfig) {
		c.relayTo = chain.Policy{Networks: append(c.relayTo.Networks, networks...), Given: true}
	})
}

// A GroupCallOption configures one group call.
type GroupCallOption struct{ quorum *int }

// Quorum has a call succeed when n members have replied OK. By default all must,
// those that are down included.
func Quorum(n int) GroupCallOption { return GroupCallOption{quorum: &n} }

package rpc

import (
	"time"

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

// GroupMode names how calls reach the members: "switch", "multicast" or "fanout". By
// default a group takes the first of those that proves to work. In any mode it carries
// on by fan-out while that mode fails, and goes back when it works.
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

// Patience is how long a member, a switch or multicast may hold the others back before
// the group goes around it: 500 ms by default.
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
// brought it up to date, and calls [Group.Admit]. In such a group, [Group.Add] of a member
// that is down admits it at the latest call, unless calls have been made since an admission failed.
func ManualRejoin() GroupOption { return groupOption(func(p *group.Policy) { p.ManualRejoin = true }) }

// Commutative lets a member that has missed calls go on with the next, count toward
// quorums and supply replies. Nothing is replayed. It is for a store whose writes may be
// applied in any order, and whose members find by themselves what they lack.
func Commutative() GroupOption { return groupOption(func(p *group.Policy) { p.Commutative = true }) }

// A GroupCallOption configures one group call.
type GroupCallOption struct{ quorum *int }

// Quorum has a call succeed when n members have replied OK. By default all must,
// those that are down included.
func Quorum(n int) GroupCallOption { return GroupCallOption{quorum: &n} }

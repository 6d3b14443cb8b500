package spin

import (
	"time"

	"github.com/verbatim-rpc/verbatim/internal/cgroup"
)

var epoch = time.Now().Add(-time.Hour)

// Now reads a monotonic clock, which is well above 0 from the start.
func Now() time.Duration { return time.Since(epoch) }

// After a yield that a busy thread took, yielding stops for hogPenalty times as long as that kept
// the core, up to maxHogPenalty.
const (
	hogPenalty    = 50
	maxHogPenalty = 250 * time.Millisecond
)

// A Policy says when a goroutine that spins offers its core, which its peer may need.
type Policy struct {
	// It yields once it has spun for After, or at once if its last yield took longer than Slow,
	// and so found a taker.
	After, Slow time.Duration
	// A taker that keeps the core for longer than Hogged is not the peer. 0 means that any may be.
	Hogged time.Duration
}

// A Core is the processor, as one goroutine that spins on it sees it.
type Core struct {
	// Rationed says that a CPU quota rules spinning out.
	Rationed bool

	policy       Policy
	contended    bool
	noYieldUntil time.Duration
}

// NewCore may read files, and so belongs in set-up.
func NewCore(p Policy) Core { return Core{Rationed: cgroup.Rationed(), policy: p} }

// Due reports whether to yield after spinning for so long.
func (c *Core) Due(spun time.Duration) bool { return c.contended || spun > c.policy.After }

// Yield offers the core to another thread. It is given the time, and returns the time afterwards.
func (c *Core) Yield(now time.Duration) time.Duration {
	if now < c.noYieldUntil {
		return now
	}
	yield()
	took := Now() - now
	c.contended = took > c.policy.Slow
	if c.policy.Hogged > 0 && took > c.policy.Hogged {
		c.noYieldUntil = now + min(hogPenalty*took, maxHogPenalty)
	}
	return now + took
}

package softroce

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

const (
	// recheckAfter is how often a narrow path is checked while it carries fragments.
	recheckAfter = time.Second
	// maxMisses is how many checks in a row must find a path narrower, since a request may simply
	// be lost. It is MAX_PROBES of RFC 8899.
	maxMisses = 3
)

// narrowSizes are the UDP payloads that a check tries after the largest packet. They fit
// Ethernet, the narrowest IPv6 path, and the narrowest IPv4 path that is in use.
var narrowSizes = [...]int{1440, 1200, 512}

// pathSize is what a Peer knows of the packets that its path carries.
type pathSize struct {
	// largest is the size of the largest packet so far. Those above limit go in fragments, unless that is 0.
	largest, limit int
	// checks counts those that were made, and answered is the latest that has had a response.
	checks, answered uint32
	checkedAt        cc.Time
	// misses counts the checks in a row in which only requests below the limit were answered, the
	// largest of which had passed bytes.
	misses, passed int
	// used says that a route has sent a packet since the last check. Without it, two idle
	// ends on a slow path would answer each other's checks with checks for ever.
	used bool
}

// check finds out what the path carries, as in RFC 8899, by requests of falling sizes.
func (p *Peer) check(now cc.Time) {
	if p.token == 0 {
		return
	}
	p.checks, p.checkedAt, p.used = p.checks+1, now, false
	number := uint64(p.checks) << 32
	p.send(now, roce.BindingRequest, p.addr, number, p.largest)
	for _, size := range narrowSizes {
		if size < p.largest {
			p.send(now, roce.BindingRequest, p.addr, number|uint64(size), size)
		}
	}
}

// heedCheck takes the response to a request of a size, which is 0 for the largest, and reports
// whether it made sense.
func (p *Peer) heedCheck(now cc.Time, check uint32, size int) bool {
	if check > p.checks || size != 0 && !slices.Contains(narrowSizes[:], size) {
		return false
	}
	switch {
	case check < p.answered:
	case cmp.Or(size, math.MaxInt) >= cmp.Or(p.limit, math.MaxInt):
		p.limit, p.misses, p.passed = size, 0, 0
	case check > p.answered:
		p.misses, p.passed = p.misses+1, max(p.passed, size)
		if p.misses < maxMisses {
			p.check(now)
		} else {
			p.limit, p.misses, p.passed = p.passed, 0, 0
		}
	}
	p.answered = max(p.answered, check)
	return true
}

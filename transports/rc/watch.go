package rc

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
)

const (
	// holdLimit is how long a link may hold memory, without progress, while others have none.
	holdLimit = 10 * time.Second
	// retryMemory is how soon a link that has none looks whether the pool has grown.
	retryMemory = time.Millisecond
)

// watch does for hardware what a soft device does itself: it tells of a peer that has
// stopped acknowledging. It returns when to look again.
func (l *link) watch(now cc.Time) cc.Time {
	next, stalled := cc.Never, false
	posted := [useCount]bool{forRecords: l.unacked > 0, forChunks: l.postedChunks > 0, forLandings: l.landing.Len() > 0}
	for u := range useCount {
		if !posted[u] && l.holds[u] == 0 {
			l.quietSince[u] = 0
			continue
		}
		if l.quietSince[u] == 0 {
			l.quietSince[u] = now
		}
		quiet := now.Sub(l.quietSince[u])
		if quiet >= holdLimit && l.holds[u] > 0 && now.Sub(l.shared.starvedAt) < rdma.MaxTimeout {
			l.Fail(fmt.Errorf("its transfers held registered memory for %v without progress, and other connections had none; "+
				"raise the memlock limit with ulimit -l", holdLimit))
		}
		next, stalled = now.Add(rdma.MaxTimeout), stalled || posted[u] && u != forLandings && quiet >= flow.StallAfter
	}
	if stalled {
		l.events.Stalled(now, "its device acknowledges nothing")
		l.suspectStall()
	}
	if l.starved {
		l.starved, l.shared.starvedAt, next = false, now, now.Add(retryMemory)
	}
	if l.unacked > 0 && l.room() > 1 {
		next = min(next, l.probeAt())
	}
	return min(next, l.askForProbe(now))
}

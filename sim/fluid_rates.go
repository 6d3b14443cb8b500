package sim

import (
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// Rates are shared out anew once one stream in reshareAfter has come or gone. A single change waits for
// leastStale, or for staleShare of its stream's time. Until then a new stream has an equal part of its
// most crowded link. Sharing takes work for each stream, so the next waits
// restPerStream nanoseconds for each.
const (
	reshareAfter  = 16
	leastStale    = float64(5 * time.Microsecond)
	staleShare    = 1.0 / 256
	restPerStream = 0.25
)

// An allocator keeps the rates of the streams that are sending, as they come and go.
type allocator struct {
	sharer
	// crowds counts those streams at each port, and active all of them.
	crowds []int32
	active int
	// changes counts the streams that have come or gone since sharedAt. Its user calls reshare at reshareAt.
	changes             int
	sharedAt, reshareAt float64
}

func newAllocator(n *fabric.Network) allocator {
	return allocator{sharer: newSharer(n), crowds: make([]int32, n.PortCount()), sharedAt: math.Inf(-1), reshareAt: math.Inf(1)}
}

// join gives a stream its first rate.
func (a *allocator) join(s *stream, now float64) {
	s.rate = s.most
	for _, p := range s.path {
		a.crowds[p]++
		s.rate = min(s.rate, a.rates[p]/float64(a.crowds[p])/s.wire)
	}
	a.changed(s, now)
	a.active++
}

func (a *allocator) leave(s *stream, now float64) {
	for _, p := range s.path {
		a.crowds[p]--
	}
	a.active--
	a.changed(s, now)
}

func (a *allocator) changed(s *stream, now float64) {
	a.changes++
	at := now
	if a.changes*reshareAfter < a.active {
		// A stream without end counts as one that is as long as the run so far.
		at += max(leastStale, staleShare*min(float64(s.size)/s.rate, now))
	}
	a.reshareAt = min(a.reshareAt, max(at, a.sharedAt+restPerStream*float64(a.active)))
}

// reshare sets the rates of all that are sending.
func (a *allocator) reshare(streams []*stream, now float64) {
	a.share(streams)
	a.changes, a.sharedAt, a.reshareAt = 0, now, math.Inf(1)
}

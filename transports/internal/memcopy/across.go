package memcopy

import (
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/spin"
)

//go:generate go run ./gen -out stream_amd64.s -stubs stream_amd64.go -pkg memcopy

const (
	line = 64
	// A copy of less than minTimed bytes is not worth timing. One of maxTimed is part of a bulk
	// transfer, whose time depends more on whether its source is in the cache.
	minTimed, maxTimed = 16 << 10, 96 << 10
	// One copy in probeEvery is made the other way, since the system moves threads.
	probeEvery = 64
	// Streaming must be faster by this factor, since the reader then has to go to memory.
	margin = 1.5
	// A cost rises by at most this factor at a time, since an interrupt can make one copy slow.
	maxRise = 1.25
)

// Across copies into memory that another core has read, and will read again. If the two share no
// cache, an ordinary store must first fetch its line from the other, and stores that bypass the
// caches take half the time. If they share one it is the reverse. So Across times both.
type Across struct {
	copies uint32
	// These are nanoseconds for a byte, or 0 before the first copy of that kind.
	ordinary, streamed float64
}

// Copy is copy, for a dst that is long enough and does not overlap src.
func (a *Across) Copy(dst, src []byte) int {
	if len(src) < minTimed || len(src) >= maxTimed || !canStream {
		return Bulk(dst, src)
	}
	cost, start := a.choose(), spin.Now()
	if cost == &a.streamed {
		stream(dst, src)
	} else {
		Bulk(dst, src)
	}
	update(cost, float64(spin.Now()-start)/float64(len(src)))
	return len(src)
}

// choose returns the cost of the way in which to make the next copy.
func (a *Across) choose() *float64 {
	a.copies++
	better, probing := a.streamed > 0 && a.ordinary > margin*a.streamed, a.copies%probeEvery == 0
	if better != probing {
		return &a.streamed
	}
	return &a.ordinary
}

func update(cost *float64, latest float64) {
	if *cost > 0 {
		latest = min(latest, *cost*maxRise)
	}
	*cost = latest
}

// stream bypasses the caches for whole lines. src must be longer than two.
func stream(dst, src []byte) {
	head := copy(dst[:heap.ToNextPage(dst)%line], src)
	dst, src = dst[head:len(src)], src[head:]
	n := len(src) &^ (line - 1)
	streamLines(&dst[0], &src[0], n)
	copy(dst[n:], src[n:])
}

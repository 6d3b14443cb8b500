package flow

import (
	"math/bits"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

const (
	// A sender's flow gives way to shorter ones for at most maxYields turns in a row.
	maxYields = 16
	// A receiver sorts flows into levels, by the doublings of what they have left. So that none
	// starves, one grant in agingEvery starts its search at another level than the first.
	levels, agingEvery = 5, 8
)

// A sendQueue is what the flows of one device know of each other as senders.
type sendQueue struct {
	// first has more to send at once, and size doublings of a packet left.
	first *permit
	size  int
	// No other flow asks for a period before busyUntil.
	busyBy    *permit
	busyUntil cc.Time
}

// giveWay holds a flow back for a turn, if a shorter one could use that.
func (s *Sender) giveWay(now cc.Time, waiting Seq) {
	p, q := s.permit, s.permit.sendQueue
	_, ready := s.Next(now, waiting > 0)
	switch size := bits.Len64(uint64(waiting) + uint64(s.board.Lost())); {
	case !ready:
		if q.first == p {
			q.first = nil
		}
	case q.first == nil, q.first == p, size < q.size, p.yields >= maxYields:
		q.first, q.size, p.yields = p, size, 0
	case size > q.size:
		s.hold(now)
		if s.cfg.Timing.Burst > 0 {
			p.yields++
		}
	}
}

// A grantQueue has the flows that wait for a chain.
type grantQueue struct {
	levels      [levels]ring.Queue[*Reservation]
	count, pops int
}

func (q *grantQueue) push(b *Reservation) {
	level := 0
	if b.pool.granting == cc.ShortestFirst {
		level = min(bits.Len64(uint64((b.wanted-b.granted-1)/b.pool.speculative)), levels-1)
	}
	q.levels[level].Push(b)
	q.count++
}

// pop needs a count above 0.
func (q *grantQueue) pop() *Reservation {
	q.count--
	q.pops++
	level := 0
	if q.pops%agingEvery == 0 {
		level = 1 + q.pops/agingEvery%(levels-1)
	}
	for q.levels[level].Len() == 0 {
		level = (level + 1) % levels
	}
	return q.levels[level].Pop()
}

package fabric

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

const (
	// longLink is the delay, 2 km of fibre, from which Bifrost replaces PFC.
	longLink    = 10 * time.Microsecond
	bifrostSlot = time.Microsecond
)

// Bifrost meters long links, after the abstract of that name, and leaves the rest to PFC.
//
// PFC sees only what has arrived, so it needs a BDP above its threshold to stop in
// time, and another below it to restart in time. This counts what may be in flight
// too. In each slot it tells the sender how much of a slot it may use: no more than
// would fit if nothing ever left. One BDP then does for both.
var Bifrost = Mode{Lossless: true, equip: func(s *node) { meterLongLinks(s, 0) }}

// BifrostX also applies that rule to each priority, within one BDP. A priority that stalls
// then leaves the rest of the buffer, and the link, to the others.
var BifrostX = Mode{Lossless: true, equip: func(s *node) { meterLongLinks(s, max(s.net.cfg.Priorities, 1)) }}

func meterLongLinks(s *node, priorities int) {
	for _, p := range s.inputs() {
		if p.link.Delay < longLink {
			pauseWhenFull(p)
			continue
		}
		cfg := &s.net.cfg
		b := &bifrost{port: p, budgets: make([]budget, 1+priorities)}
		for i := range b.budgets {
			b.budgets[i].limit = min(cfg.inputLimit(), p.link.BDP())
		}
		b.budgets[0].limit = cfg.inputLimit()
		b.sender = &metered{byPriority: byPriority{fifos: make([]fifo, max(priorities, 1))}, apart: priorities > 0}
		p.ingress, p.peer.queue = b, b.sender
		p.part.At(p.part.now, b)
	}
}

// A bifrost is the ingress of a long link, and has a buffer of its own.
type bifrost struct {
	port   *Port
	sender *metered
	// budgets are the whole link's, and then each priority's if they are kept apart.
	budgets []budget
}

// A budget keeps held + coming <= limit, where coming is no less than what the grants so far can still bring.
type budget struct {
	held, coming, limit cc.Bytes
	// grants are those whose data could still arrive, and granted their sum.
	grants  ring.Queue[cc.Bytes]
	granted cc.Bytes
}

// count adds to what the packet's budgets hold.
func (b *bifrost) count(p *Packet, held cc.Bytes) {
	b.port.held += held
	b.budgets[0].count(held)
	if priorities := b.budgets[1:]; len(priorities) > 0 {
		priorities[int(p.From)%len(priorities)].count(held)
	}
}

func (b *budget) count(held cc.Bytes) {
	b.held += held
	b.coming = max(0, b.coming-max(held, 0))
}

func (b *bifrost) admit(p *Packet, out *Port) bool {
	b.count(p, p.size())
	if whole := &b.budgets[0]; whole.held > whole.limit {
		b.count(p, -p.size())
		return false
	}
	out.enqueue(p)
	return true
}

func (b *bifrost) release(p *Packet, _ *Port) { b.count(p, -p.size()) }

// Fire starts a slot.
func (b *bifrost) Fire() {
	part, link, frame := b.port.part, b.port.link, b.port.node.net.cfg.Frame
	// A grant's data has arrived, or will never come, after a round trip, its own slot,
	// and a frame at each end. But a sender may save up to a frame of it.
	life := 2*(link.Delay+link.Rate.TimeFor(frame)) + bifrostSlot
	whole, short := link.Rate.BytesIn(bifrostSlot)+1, false
	var grants [1 + MaxPriorities]cc.Bytes
	for i := range b.budgets {
		grants[i] = b.budgets[i].grant(life, whole, frame)
		short = short || grants[i] < whole
	}
	if short {
		part.counters.Pauses++
	}
	b.port.signal(Func(func() {
		for i, grant := range grants {
			b.sender.allowed[i] = min(b.sender.allowed[i], frame) + grant
		}
		b.port.peer.wake()
	}))
	part.At(part.now.Add(bifrostSlot), b)
}

func (b *budget) grant(life time.Duration, whole, frame cc.Bytes) cc.Bytes {
	for time.Duration(b.grants.Len()-1)*bifrostSlot > life {
		b.granted -= b.grants.Pop()
	}
	b.coming = min(b.coming, b.granted+frame)
	grant := max(0, min(whole, b.limit-b.held-b.coming))
	b.coming += grant
	b.granted += grant
	b.grants.Push(grant)
	return grant
}

// A metered queue sends only what it has been granted.
type metered struct {
	byPriority
	// allowed is in the order of the budgets.
	allowed [1 + MaxPriorities]cc.Bytes
	apart   bool
}

func (q *metered) pop() *Packet {
	p := q.popIf(func(priority int, p *Packet) bool {
		return p.size() <= q.allowed[0] && (!q.apart || p.size() <= q.allowed[1+priority])
	})
	if p == nil {
		return nil
	}
	q.allowed[0] -= p.size()
	if q.apart {
		q.allowed[1+q.turn] -= p.size()
	}
	return p
}

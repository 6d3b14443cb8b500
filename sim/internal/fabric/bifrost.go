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

// A bifrost is the guard of a long link, after the abstract of Bifrost.
//
// PFC sees only what has arrived, so it needs a BDP above its threshold to stop in
// time, and another below it to restart in time. This counts what may be in flight
// too. In each slot it tells the sender how much of a slot it may use: no more than
// would fit if nothing ever left. One BDP then does for both.
type bifrost struct {
	port   *Port
	sender *metered
	// Invariant: held + coming <= limit, and coming is no less than what the grants
	// so far can still bring.
	held, coming, limit cc.Bytes
	// grants are those whose data could still arrive, and granted their sum.
	grants  ring.Queue[cc.Bytes]
	granted cc.Bytes
}

// meter puts Bifrost on the traffic that comes in by p, with a buffer of its own.
func meter(p *Port) {
	b := &bifrost{port: p, sender: new(metered), limit: p.net.cfg.inputLimit()}
	p.guard, p.peer.data = b, b.sender
	p.net.At(p.net.now, b)
}

func (b *bifrost) admit(p *Packet, _ *Port) bool {
	b.coming = max(0, b.coming-p.size())
	if b.held+p.size() > b.limit {
		return false
	}
	b.held += p.size()
	return true
}

func (b *bifrost) release(p *Packet, _ *Port) { b.held -= p.size() }

// Fire starts a slot.
func (b *bifrost) Fire() {
	n, link, upstream := b.port.net, b.port.link, b.port.peer
	// A grant's data has arrived, or will never come, after a round trip, its own slot,
	// and a frame at each end. But a sender may save up to a frame of it.
	life := 2*(link.Delay+link.Rate.TimeFor(n.cfg.Frame)) + bifrostSlot
	for time.Duration(b.grants.Len()-1)*bifrostSlot > life {
		b.granted -= b.grants.Pop()
	}
	b.coming = min(b.coming, b.granted+n.cfg.Frame)

	whole := link.Rate.BytesIn(bifrostSlot) + 1
	grant := max(0, min(whole, b.limit-b.held-b.coming))
	if grant < whole {
		n.counters.Pauses++
	}
	b.coming += grant
	b.granted += grant
	b.grants.Push(grant)
	b.port.signal(Func(func() {
		b.sender.allowed = min(b.sender.allowed, n.cfg.Frame) + grant
		upstream.wake()
	}))
	n.At(n.now.Add(bifrostSlot), b)
}

// A metered queue sends only what it has been granted.
type metered struct {
	fifo
	allowed cc.Bytes
}

func (q *metered) pop() *Packet {
	if q.head == nil || q.head.size() > q.allowed {
		return nil
	}
	q.allowed -= q.head.size()
	return q.fifo.pop()
}

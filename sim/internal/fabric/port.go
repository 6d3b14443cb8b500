package fabric

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Link is a cable: the rate of each direction, and the delay one way.
type Link struct {
	Rate  cc.Rate
	Delay time.Duration
	// Loss is the chance that it damages a packet of any kind.
	Loss float64
}

// BDP is what one direction carries in the link's own round trip.
func (l Link) BDP() cc.Bytes { return l.Rate.BytesIn(2 * l.Delay) }

// picoseconds keep a port's rate exact, though events fall on whole nanoseconds.
type picoseconds int64

const perNanosecond = 1000

// A queue holds a port's data packets, and obeys the link's flow control.
type queue interface {
	push(*Packet)
	// pop returns nil if no packet may leave. The port must then be woken when one may.
	pop() *Packet
}

// An ingress accounts for the data that came in by one port while it is in the
// switch, and is the other end of the link's flow control.
type ingress interface {
	// admit reports whether there is room for p. If so, it has out enqueue p, now or later.
	admit(p *Packet, out *Port) bool
	// release is told as an admitted packet starts to leave.
	release(p *Packet, out *Port)
}

// A Port is one end of a link. It fills three cache lines.
type Port struct {
	part *Partition
	// It belongs to a switch or a host.
	node    *node
	host    *Host
	ingress ingress
	// held is the data that came in here and has not left the switch.
	held cc.Bytes
	// controlTurn is how many more bytes of control may go before waiting data does.
	controlTurn float32
	number      int32
	// woken says that it is scheduled to look at its queues.
	woken bool
	// paused stops plain. pausing says that this end has paused the other.
	paused, pausing bool
	toHost          bool
	stopped, cut    bool

	// plain has the data, unless the port has a queue of another kind.
	plain, control        fifo
	queued, controlQueued cc.Bytes
	freeAt                picoseconds
	perByte               float64 // picoseconds

	queue       queue
	speculative *fifo
	peer        *Port
	// far is the peer's partition.
	far  *Partition
	link *Link
	sent cc.Bytes
	_    [8]byte
}

// Link describes the port's cable.
func (p *Port) Link() Link { return *p.link }

// Number tells it from the network's other ports.
func (p *Port) Number() int { return int(p.number) }

// Peer is the other end of its link.
func (p *Port) Peer() *Port { return p.peer }

// Now is the time where it is.
func (p *Port) Now() cc.Time { return p.part.now }

// Queue is the data that waits to leave.
func (p *Port) Queue() cc.Bytes { return p.queued }

// Held is the data that has come in by the port and is still in its switch.
func (p *Port) Held() cc.Bytes { return p.held }

// Sent is all that has left.
func (p *Port) Sent() cc.Bytes { return p.sent }

// Trunk reports whether the link joins two switches.
func (p *Port) Trunk() bool { return p.host == nil && !p.toHost }

func (p *Port) enqueue(packet *Packet) {
	if packet.Service == Control {
		p.controlQueued += packet.size()
		p.control.push(packet)
	} else {
		p.queued += packet.size()
		if p.queue == nil {
			p.plain.push(packet)
		} else {
			p.queue.push(packet)
		}
	}
	p.wake()
}

// free is when the packet that is leaving will have left.
func (p *Port) free() cc.Time { return cc.Time(p.freeAt / perNanosecond) }

// wake has the port look at its queues as soon as the link is free.
func (p *Port) wake() {
	switch {
	case p.woken:
	case p.free() > p.part.now:
		p.woken = true
		p.part.At(p.free(), (*turn)(p))
	default:
		p.transmit()
	}
}

// turn is a port as the event of its link becoming free. An idle port has none.
type turn Port

func (t *turn) Fire() {
	p := (*Port)(t)
	p.woken = false
	if h := p.host; h != nil && h.awaiting && p.queued == 0 && h.endpoint != nil {
		h.awaiting = false
		h.endpoint.Idle()
		if p.queued+p.controlQueued == 0 && !h.awaiting {
			return
		}
	}
	p.wake()
}

func (p *Port) transmit() {
	packet := p.take()
	if packet == nil {
		return
	}
	part, class := p.part, packet.Class
	p.freeAt = max(p.freeAt, picoseconds(part.now)*perNanosecond) + picoseconds(p.perByte*float64(packet.size()))
	if p.host == nil && packet.Service == Data {
		p.node.leave(packet, p)
	} else if p.host != nil && packet.Service != Control {
		p.host.busyUntil = p.free()
	}
	part.counters.Hops++
	p.sent += packet.size()
	packet.in = p.peer
	lost := p.cut || p.link.Loss > 0 && part.random.Float64() < p.link.Loss
	if part.tap != nil {
		part.tap(packet, p, packet.Class != class, lost)
	}
	switch {
	case lost:
		p.refund(packet)
		part.drop(packet)
	case p.toHost:
		part.post(p.far, p.free().Add(p.link.Delay), (*delivery)(packet))
	default:
		part.post(p.far, p.free().Add(p.link.Delay), (*arrival)(packet))
	}
	if !p.woken && (p.queued+p.controlQueued > 0 || p.host != nil && p.host.awaiting || p.speculative != nil && p.speculative.head != nil) {
		p.woken = true
		part.At(p.free(), (*turn)(p))
	}
}

// take chooses the next packet. Control goes first, within its weight if it has one.
func (p *Port) take() *Packet {
	if p.speculative != nil {
		p.expire()
	}
	if p.control.head == nil || p.controlTurn <= 0 && p.node != nil && p.node.controlWeight > 0 {
		if packet := p.takeData(); packet != nil {
			p.queued -= packet.size()
			if p.node != nil && p.node.controlWeight > 0 {
				p.controlTurn = min(p.controlTurn, 0) + p.node.controlWeight*float32(packet.size())
			}
			return packet
		}
	}
	if packet := p.control.pop(); packet != nil {
		p.controlQueued -= packet.size()
		if p.controlTurn > 0 {
			p.controlTurn -= float32(packet.size())
		}
		return packet
	}
	if p.speculative != nil && !p.stopped {
		return p.speculative.pop()
	}
	return nil
}

func (p *Port) takeData() *Packet {
	switch {
	case p.stopped:
		return nil
	case p.queue != nil:
		return p.queue.pop()
	case p.paused:
		return nil
	}
	return p.plain.pop()
}

// signal sends a frame of flow control, whose arrival has this effect on the other end. It
// waits only for the packet that is leaving, and is too small to count against the link.
func (p *Port) signal(effect Event) {
	p.part.post(p.far, max(p.part.now, p.free()).Add(p.link.Delay), effect)
}

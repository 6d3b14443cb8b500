package fabric

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Link is a cable: the rate of each direction, and the delay one way.
type Link struct {
	Rate  cc.Rate
	Delay time.Duration
}

// BDP is what one direction carries in the link's own round trip.
func (l Link) BDP() cc.Bytes { return l.Rate.BytesIn(2 * l.Delay) }

// picoseconds keep a port's rate exact, though events fall on whole nanoseconds.
type picoseconds int64

const perNanosecond = 1000

// A dataQueue holds a port's data packets, and obeys the link's flow control.
type dataQueue interface {
	push(*Packet)
	// pop returns nil if no packet may leave.
	pop() *Packet
}

// A guard accounts for the data that came in by one port while it is in the
// switch, and is the other end of the link's flow control.
type guard interface {
	// admit reports whether there is room for p to wait at out.
	admit(p *Packet, out *Port) bool
	// release is told as an admitted packet leaves.
	release(p *Packet, out *Port)
}

// A Port is one end of a link.
type Port struct {
	net *Network
	// It belongs to a switch or a host.
	node *node
	host *Host
	// Most ports use input and plain for their guard and data, and have them at hand.
	guard guard
	input input

	data          dataQueue
	plain         pausable
	control       fifo
	queued        cc.Bytes
	controlQueued cc.Bytes
	// controlTurn is how many more bytes of control may go before waiting data does.
	controlTurn float64

	peer    *Port
	link    Link
	perByte float64 // picoseconds
	freeAt  picoseconds
	sent    cc.Bytes
	number  int32
	// woken says that it is scheduled to look at its queues.
	woken bool
	down  bool
}

// Link describes the port's cable.
func (p *Port) Link() Link { return p.link }

// Queue is the data that waits to leave.
func (p *Port) Queue() cc.Bytes { return p.queued }

// Sent is all that has left.
func (p *Port) Sent() cc.Bytes { return p.sent }

// Trunk reports whether the link joins two switches.
func (p *Port) Trunk() bool { return p.host == nil && p.peer.host == nil }

func (p *Port) enqueue(packet *Packet) {
	if packet.Control {
		p.controlQueued += packet.size()
		p.control.push(packet)
	} else {
		p.queued += packet.size()
		p.data.push(packet)
	}
	p.wake()
}

// free is when the packet that is leaving will have left.
func (p *Port) free() cc.Time { return cc.Time(p.freeAt / perNanosecond) }

// wake has the port look at its queues as soon as the link is free.
func (p *Port) wake() {
	switch {
	case p.woken:
	case p.free() > p.net.now:
		p.woken = true
		p.net.At(p.free(), (*turn)(p))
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
	}
	p.wake()
}

func (p *Port) transmit() {
	packet := p.take()
	if packet == nil {
		return
	}
	n := p.net
	if p.node != nil && !packet.Control {
		p.node.leave(packet, p)
	}
	n.counters.Hops++
	p.sent += packet.size()
	p.freeAt = max(p.freeAt, picoseconds(n.now)*perNanosecond) + picoseconds(p.perByte*float64(packet.size()))
	if p.host != nil && !packet.Control {
		p.host.busyUntil = p.free()
	}
	packet.in = p.peer
	if p.down {
		n.drop(packet)
	} else {
		n.At(p.free().Add(p.link.Delay), (*arrival)(packet))
	}
	if p.queued+p.controlQueued > 0 || p.host != nil && p.host.awaiting {
		p.woken = true
		n.At(p.free(), (*turn)(p))
	}
}

// take chooses the next packet. Control goes first, within its weight if it has one.
func (p *Port) take() *Packet {
	weighted := p.node != nil && p.node.controlWeight > 0
	if p.control.head == nil || weighted && p.controlTurn <= 0 {
		if packet := p.data.pop(); packet != nil {
			p.queued -= packet.size()
			if weighted {
				p.controlTurn = min(p.controlTurn, 0) + p.node.controlWeight*float64(packet.size())
			}
			return packet
		}
	}
	packet := p.control.pop()
	if packet != nil {
		p.controlQueued -= packet.size()
		if p.controlTurn > 0 {
			p.controlTurn -= float64(packet.size())
		}
	}
	return packet
}

// signal sends a frame of flow control, whose arrival has this effect. It waits only
// for the packet that is leaving, and is too small to count against the link.
func (p *Port) signal(effect Event) {
	p.net.At(max(p.net.now, p.free()).Add(p.link.Delay), effect)
}

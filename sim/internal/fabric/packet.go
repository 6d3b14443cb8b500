package fabric

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// Overhead is what a packet takes on a link beyond its datagram: Ethernet's preamble,
// header, checksum and gap, and the IPv4 and UDP headers.
const Overhead = 8 + 14 + 4 + 12 + 20 + 8

// An Address names a host, from 0 on, or if it is negative a multicast group.
type Address int32

// A Service is the queue that a packet takes at each port.
type Service uint8

// The services.
const (
	Data        Service = iota
	Control             // goes first, and is never paused
	Speculative         // goes last, pauses nothing, and does not wait long
)

// A Packet is a UDP datagram. What a switch needs of it is in its first cache line.
type Packet struct {
	From, To Address
	// Size is that of the datagram.
	Size       int32
	SourcePort uint16
	// Class is the IP TOS byte.
	Class   uint8
	Service Service
	// Path is the sender's own, and means nothing to the network.
	Path uint8

	// hopsLeft is where PortFC counts it, and hopsLeftNext where the next switch will.
	hopsLeft, hopsLeftNext uint8
	// lane is that of its link, or of the next once it has been routed.
	lane   uint8
	course course
	// in is the port that it arrives at, or last did.
	in *Port
	// via is its way out of the next switch, if that was chosen in advance, or of this one while it waits at an input.
	via  *Port
	next *Packet
	// since is when it joined a queue that does not keep it long.
	since cc.Time
	// trail is SLIT's.
	trail *trail

	// Data is as much of the datagram as its sender keeps.
	Data   []byte
	inline [104]byte
}

func (p *Packet) size() cc.Bytes { return cc.Bytes(p.Size) + Overhead }

// arrival and delivery are a packet as the event of its reaching a switch, and a host.
type (
	arrival  Packet
	delivery Packet
)

func (a *arrival) Fire()  { a.in.node.receive((*Packet)(a)) }
func (d *delivery) Fire() { d.in.host.receive((*Packet)(d)) }

// A fifo is a queue of packets.
type fifo struct{ head, tail *Packet }

func (q *fifo) push(p *Packet) {
	p.next = nil
	if q.head == nil {
		q.head = p
	} else {
		q.tail.next = p
	}
	q.tail = p
}

// pop returns nil if there is none.
func (q *fifo) pop() *Packet {
	p := q.head
	if p != nil {
		q.head = p.next
		if p.next != nil {
			heap.Prefetch(p.next)
		}
	}
	return p
}

// maxPooled keeps a partition that receives more packets than it sends from hoarding them.
const maxPooled = 1 << 14

// A pool keeps packets for reuse, with their memory.
type pool struct {
	first *Packet
	count int
}

func (l *pool) put(p *Packet) {
	if l.count < maxPooled {
		p.next, l.first = l.first, p
		l.count++
	}
}

// get returns an empty packet.
func (l *pool) get() *Packet {
	p := l.first
	if p == nil {
		p = new(Packet)
		p.Data = p.inline[:0]
		return p
	}
	l.first = p.next
	l.count--
	p.Size, p.SourcePort, p.Class, p.Service, p.Path, p.via, p.Data = 0, 0, 0, Data, 0, nil, p.Data[:0]
	return p
}

func (p *Partition) drop(packet *Packet) {
	if packet.Service == Control {
		p.counters.ControlDrops++
	} else {
		p.counters.Drops++
	}
	p.pool.put(packet)
}

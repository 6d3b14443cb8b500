package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// Overhead is what a packet takes on a link beyond its data: Ethernet's preamble,
// header, checksum and gap, and the IPv4 and UDP headers.
const Overhead = 8 + 14 + 4 + 12 + 20 + 8

// ecnMask covers the ECN field of the TOS byte. Both bits set are a mark, and
// neither says that the packet must not get one.
const ecnMask = 0b11

// An Address names a host, from 0 on, or if it is negative a multicast group.
type Address int32

// A Packet is a UDP datagram. It fills one cache line.
type Packet struct {
	Data       []byte
	From, To   Address
	SourcePort uint16
	// Class is the IP TOS byte.
	Class uint8
	// Control packets take the control queue.
	Control bool
	// Telemetry asks each switch to record its hop.
	Telemetry bool

	// hopsLeft is where PortFC counts it.
	hopsLeft uint8
	// in is the port that it arrives at, or last did.
	in *Port
	// via is its way out of the next switch, if that was chosen in advance.
	via  *Port
	next *Packet
}

func (p *Packet) size() cc.Bytes { return cc.Bytes(len(p.Data)) + Overhead }

// arrival is a packet as the event of its reaching the end of a link.
type arrival Packet

func (a *arrival) Fire() {
	if p := (*Packet)(a); p.in.host != nil {
		p.in.host.receive(p)
	} else {
		p.in.node.receive(p)
	}
}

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
	}
	return p
}

// smallPacket is room for an acknowledgement. Half of all packets are, and need
// not each hold a frame of memory.
const smallPacket = 128

// A pool keeps packets for reuse, with their memory.
type pool struct{ small, large *Packet }

func (l *pool) list(size int) **Packet {
	if size <= smallPacket {
		return &l.small
	}
	return &l.large
}

func (l *pool) put(p *Packet) {
	list := l.list(cap(p.Data))
	p.next, *list = *list, p
}

// newPacket returns an empty packet with room for size bytes.
func (n *Network) newPacket(size int) *Packet {
	list := n.pool.list(size)
	p := *list
	switch {
	case p != nil:
		*list, *p = p.next, Packet{Data: p.Data[:0]}
	case size <= smallPacket:
		p = &Packet{Data: make([]byte, 0, smallPacket)}
	default:
		p = &Packet{Data: make([]byte, 0, max(size, int(n.cfg.Frame)-Overhead))}
	}
	return p
}

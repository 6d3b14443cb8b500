package recovery

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Seq numbers a flow's packets from 0. Unlike a PSN, it never wraps.
type Seq uint64

// State is what the sender believes of a packet.
type State uint8

// The states of a packet that was sent.
const (
	InFlight  State = iota // on its way, for all the sender knows
	Lost                   // waiting to be resent
	Delivered              // acknowledged, in order or not
)

// A Packet is the record of a packet's latest transmission.
type Packet struct {
	SentAt cc.Time
	// Order counts the flow's transmissions from 1, and so tells which of two
	// packets left first when they share a time.
	Order uint64
	Size  int32
	State State
	// Resent says that an acknowledgement may be for an earlier transmission.
	Resent bool
	// Prompt says that the receiver was asked to acknowledge at once.
	Prompt bool
	// Path is the one that it took, in a flow that has several.
	Path uint8
}

// keptPackets bounds the room that a flow keeps when it has nothing in flight.
const keptPackets = 1024

// A Scoreboard records the packets of a flow from the oldest one that is not
// acknowledged. Policies read it and call the Mark methods; the others
// that change it are the sender's. The zero value is empty.
type Scoreboard struct {
	// RTT is the smoothed round-trip time.
	RTT time.Duration
	// Jitter is how much the hosts alone may delay one packet more than another.
	Jitter time.Duration
	// Skew is how much the sender's own choice of paths may, and 0 on one path.
	Skew time.Duration
	// Reordering is twice the most by which a packet was lately overtaken and still arrived.
	Reordering time.Duration

	// ring holds packet s at s mod its length, a power of two.
	ring []Packet
	// Invariant: oldest <= next, and no packet below firstLost is Lost.
	oldest, next, firstLost Seq

	lost          int
	inFlight      cc.Bytes
	transmissions uint64
	newest        Packet
}

// Oldest is the first packet that is not acknowledged in order.
func (b *Scoreboard) Oldest() Seq { return b.oldest }

// Next is the first packet that was never sent.
func (b *Scoreboard) Next() Seq { return b.next }

// Packet returns the record of seq, which must be from Oldest to before Next.
func (b *Scoreboard) Packet(seq Seq) Packet { return *b.at(seq) }

// InFlight is the size of the packets in that state.
func (b *Scoreboard) InFlight() cc.Bytes { return b.inFlight }

// Newest is the delivered packet that left last. On a path that keeps order,
// whatever left before it and is still in flight was lost.
func (b *Scoreboard) Newest() Packet { return b.newest }

// MarkLost queues seq for resending, if it is in flight.
func (b *Scoreboard) MarkLost(seq Seq) {
	if seq < b.oldest || seq >= b.next {
		return
	}
	if p := b.at(seq); p.State == InFlight {
		p.State = Lost
		b.inFlight -= cc.Bytes(p.Size)
		b.lost++
		b.firstLost = min(b.firstLost, seq)
	}
}

// MarkAllLost queues every packet in flight for resending.
func (b *Scoreboard) MarkAllLost() {
	for seq := b.oldest; seq < b.next; seq++ {
		b.MarkLost(seq)
	}
}

// MarkOvertaken queues for resending the packets in flight that left before
// Newest did, by at least margin and at least Skew.
func (b *Scoreboard) MarkOvertaken(margin time.Duration) {
	margin = max(margin, b.Skew)
	for seq := b.oldest; seq < b.next; seq++ {
		p := b.at(seq)
		if p.Order < b.newest.Order && b.newest.SentAt.Sub(p.SentAt) >= margin {
			b.MarkLost(seq)
		} else if !p.Resent {
			return // every higher packet left later still
		}
	}
}

// Lost is the number of packets that wait to be resent.
func (b *Scoreboard) Lost() int { return b.lost }

// FirstLost returns the lowest packet that waits to be resent, or Next.
func (b *Scoreboard) FirstLost() Seq {
	if b.lost == 0 {
		b.firstLost = b.next
		return b.next
	}
	b.firstLost = max(b.firstLost, b.oldest)
	for b.at(b.firstLost).State != Lost {
		b.firstLost++
	}
	return b.firstLost
}

// Sent records a transmission of seq, which must be FirstLost.
func (b *Scoreboard) Sent(now cc.Time, seq Seq, size int, prompt bool) {
	resent := seq < b.next
	if resent {
		b.lost--
	} else {
		if int(b.next-b.oldest) == len(b.ring) {
			b.grow()
		}
		b.next++
	}
	b.transmissions++
	b.inFlight += cc.Bytes(size)
	*b.at(seq) = Packet{SentAt: now, Order: b.transmissions, Size: int32(size), Resent: resent, Prompt: prompt}
}

// SetPath records the path of the latest transmission of seq.
func (b *Scoreboard) SetPath(seq Seq, path uint8) { b.at(seq).Path = path }

// Deliver records that seq arrived. It returns the packet's record, and false
// if that is no news or seq was never sent.
func (b *Scoreboard) Deliver(seq Seq) (Packet, bool) {
	if seq < b.oldest || seq >= b.next {
		return Packet{}, false
	}
	p := b.at(seq)
	switch p.State {
	case Delivered:
		return Packet{}, false
	case Lost:
		b.lost--
	case InFlight:
		b.inFlight -= cc.Bytes(p.Size)
	}
	p.State = Delivered
	record := *p
	for b.oldest < b.next && b.at(b.oldest).State == Delivered {
		b.oldest++
	}
	return record, true
}

// Confirm records that the latest transmission of the delivered packet p is
// the one that arrived.
func (b *Scoreboard) Confirm(p Packet) {
	if p.Order > b.newest.Order {
		b.newest = p
	}
	if b.oldest == b.next && len(b.ring) > keptPackets {
		b.ring = make([]Packet, 4)
	}
}

func (b *Scoreboard) at(seq Seq) *Packet { return &b.ring[int(seq)&(len(b.ring)-1)] }

func (b *Scoreboard) grow() {
	ring := make([]Packet, max(4, 2*len(b.ring)))
	for seq := b.oldest; seq < b.next; seq++ {
		ring[int(seq)&(len(ring)-1)] = *b.at(seq)
	}
	b.ring = ring
}

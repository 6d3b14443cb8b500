package rdma

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// Wishes, of which a device grants what it can.
	wantSGEs, wantInline = 32, 256
	// recvID marks the ID of a receive, whose other bits are its slot. That of a
	// send is its number.
	recvID = 1 << 63
)

// A Layout is how memory is cut up: into slabs, and those into slots.
type Layout struct{ Slab, SendSlabs, RecvSlabs int }

// A Shape asks for [Slots].
type Shape struct {
	Type verbs.QPType
	// Size is that of the largest message, of which Header bytes are the user's own.
	Size, Header int
	// Sends and Recvs are the most slots that are of use.
	Sends, Recvs int
	// Layouts are tried in turn until one fits in the memory that may be registered.
	// The first is left out if that is scarce.
	Layouts []Layout
}

// Slots is a queue pair whose messages pass through fixed slots of memory that it
// owns, so that it can be destroyed at any time. A soft device gathers payloads
// from where they lie, and lends its datagrams, so it needs few of them.
type Slots struct {
	QP      verbs.QP
	adapter *Adapter
	shape   Shape
	limits  verbs.Limits
	slabs   []*mem.Buffer
	deliver func(cc.Time, verbs.Datagram)

	// Send number n uses sendSlots[n mod their count]. Invariant: completed <=
	// prepared <= completed + that count.
	sendSlots           []verbs.SGE
	prepared, completed uint64
	sends               []verbs.Send
	sges                []verbs.SGE

	recvSlots []verbs.SGE
	reposts   []verbs.Recv
}

// Reserve takes the memory. It must not be called under the driver's lock, as the
// other methods must.
func (s *Slots) Reserve(adapter *Adapter, shape Shape) (err error) {
	s.adapter, s.shape = adapter, shape
	if adapter.Info.Soft {
		s.sendSlots = make([]verbs.SGE, shape.Sends)
		for i, headers := 0, make([]byte, shape.Sends*shape.Header); i < shape.Sends; i++ {
			s.sendSlots[i].Data = headers[i*shape.Header:][:shape.Header]
		}
		if shape.Type == verbs.UD {
			return nil
		}
	}
	recvSize, layouts := shape.Size, shape.Layouts
	if shape.Type == verbs.UD {
		recvSize += verbs.PrefixSize
	}
	if adapter.Memory.Scarce() {
		layouts = layouts[1:]
	}
	for _, l := range layouts {
		if adapter.Info.Soft {
			l.SendSlabs = 0
		}
		s.slabs, err = adapter.Memory.Reserve(slices.Repeat([]int{l.Slab}, l.SendSlabs+l.RecvSlabs))
		if err == nil {
			s.sendSlots = s.cut(s.sendSlots, s.slabs[:l.SendSlabs], shape.Size, shape.Sends)
			s.recvSlots = s.cut(nil, s.slabs[l.SendSlabs:], recvSize, shape.Recvs)
			break
		}
	}
	return err
}

func (s *Slots) cut(slots []verbs.SGE, slabs []*mem.Buffer, size, most int) []verbs.SGE {
	for _, slab := range slabs {
		for rest := slab.Bytes(); len(rest) >= size && len(slots) < most; rest = rest[size:] {
			slot, _ := s.adapter.Memory.SGE(rest[:size:size], slab)
			slots = append(slots, slot)
		}
	}
	return slots
}

// Open makes the queue pair. Its owner passes completions to Complete, and deliver
// gets each message that arrives, for as long as it runs.
func (s *Slots) Open(owner Owner, deliver func(cc.Time, verbs.Datagram)) (err error) {
	s.deliver = deliver
	limits := verbs.Limits{SendDepth: max(len(s.sendSlots), 1), RecvDepth: max(len(s.recvSlots), 1), SendSGEs: 1, Inline: wantInline}
	if s.adapter.Info.Soft {
		limits.SendSGEs = wantSGEs
	}
	if s.QP, err = s.adapter.NewQP(s.shape.Type, limits, owner); err != nil {
		return err
	}
	s.limits = s.QP.Limits()
	if s.adapter.Info.Soft && s.shape.Type == verbs.UD {
		lender, ok := s.QP.(verbs.Lender)
		if !ok {
			return fmt.Errorf("the soft device %s does not lend its datagrams", s.adapter.Info.Name)
		}
		lender.Lend(deliver)
	}
	for i, slot := range s.recvSlots {
		s.reposts = append(s.reposts, verbs.Recv{ID: recvID | uint64(i), Into: slot})
	}
	return s.Repost()
}

// Close destroys the queue pair before its memory is released. Its last
// completions are of no interest: nothing but the slots is on loan to hardware.
func (s *Slots) Close() {
	if s.QP != nil {
		s.adapter.CloseQP(s.QP)
	}
	for _, slab := range s.slabs {
		slab.Release()
	}
}

// Receives is how many messages can arrive between two calls of Repost, or 0 if
// the device lends them.
func (s *Slots) Receives() int { return len(s.recvSlots) }

// Complete takes a completion, and returns how many sends it ends. If there are
// none, Repost is due.
func (s *Slots) Complete(now cc.Time, c *verbs.Completion) (sent int, err error) {
	switch {
	case c.Status != verbs.Success:
		if c.ID&recvID == 0 {
			s.completed = c.ID + 1
		}
		return 0, fmt.Errorf("%s: %v (vendor code %#x)", s.adapter.Info.Name, c.Status, c.Vendor)
	case c.ID&recvID == 0:
		sent, s.completed = int(c.ID+1-s.completed), c.ID+1
		return sent, nil
	}
	slot := s.recvSlots[c.ID&^recvID]
	d := verbs.Datagram{Payload: slot.Data[:c.Length], SourceQP: c.SourceQP}
	if s.shape.Type == verbs.UD {
		s.unwrap(&d)
	}
	s.deliver(now, d)
	s.reposts = append(s.reposts, verbs.Recv{ID: c.ID, Into: slot})
	return 0, nil
}

// unwrap takes off the network header that a device leaves before a payload.
func (s *Slots) unwrap(d *verbs.Datagram) {
	const congested = 0b11
	b := d.Payload
	d.Payload = b[verbs.PrefixSize:]
	switch {
	case s.adapter.Info.InfiniBand: // the header is there only between subnets
	case s.adapter.Info.Address.GID.Is4():
		d.Source, d.Marked = netip.AddrFrom4([4]byte(b[32:])), b[21]&congested == congested
	default:
		d.Source, d.Marked = netip.AddrFrom16([16]byte(b[8:])), b[1]>>4&congested == congested
	}
}

// Repost posts the receives that have been used.
func (s *Slots) Repost() error {
	if len(s.reposts) == 0 {
		return nil
	}
	_, err := s.QP.PostRecv(s.reposts)
	s.reposts = s.reposts[:0]
	return s.blame(err)
}

// Room reports whether a send can be prepared.
func (s *Slots) Room() bool { return s.prepared-s.completed < uint64(len(s.sendSlots)) }

// Header returns the place for the header of the next send. There must be Room.
func (s *Slots) Header() []byte { return s.nextSlot().Data[:s.shape.Header] }

func (s *Slots) nextSlot() verbs.SGE { return s.sendSlots[s.prepared%uint64(len(s.sendSlots))] }

// Prepare queues for Post a send of the header and the payload. A soft device uses
// the payload's memory until the send completes, or on UD until it is flushed. It
// returns how many sends there have been.
func (s *Slots) Prepare(send verbs.Send, payload [][]byte) (count uint64) {
	slot, first := s.nextSlot(), len(s.sges)
	switch {
	case !s.adapter.Info.Soft:
		slot.Data = slot.Data[:s.shape.Header]
		for _, piece := range payload {
			slot.Data = append(slot.Data, piece...)
		}
		payload, send.Inline = nil, len(slot.Data) <= s.limits.Inline
	case len(payload) >= s.limits.SendSGEs:
		payload = [][]byte{slices.Concat(payload...)}
	}
	s.sges = append(s.sges, slot)
	for _, piece := range payload {
		s.sges = append(s.sges, verbs.SGE{Data: piece})
	}
	send.ID, send.Gather = s.prepared, s.sges[first:]
	s.sends = append(s.sends, send)
	s.prepared++
	return s.prepared
}

// Pending reports whether any of the first count sends has yet to complete.
func (s *Slots) Pending(count uint64) bool { return s.completed < min(count, s.prepared) }

// Post posts the prepared sends, signalling the last so that all their slots come
// back.
func (s *Slots) Post() error {
	if len(s.sends) == 0 {
		return nil
	}
	s.sends[len(s.sends)-1].Signaled = true
	n, err := s.QP.PostSend(s.sends)
	s.prepared -= uint64(len(s.sends) - n) // what was refused never completes
	clear(s.sends)                         // their gather lists may lie in arrays that s.sges has outgrown
	clear(s.sges)
	s.sends, s.sges = s.sends[:0], s.sges[:0]
	return s.blame(err)
}

func (s *Slots) blame(err error) error {
	if err != nil {
		return fmt.Errorf("post to %s: %w", s.adapter.Info.Name, err)
	}
	return nil
}

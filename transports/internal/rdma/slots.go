package rdma

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// Wishes, of which a device grants what it can.
	wantSGEs, wantInline = 32, 256
	// A frugal queue pair signals one send in signalEvery, and posts repostEvery receives at once.
	signalEvery, repostEvery = 64, 16
	// minLent is the smallest payload that is worth sending from where it lies.
	minLent = 1 << 10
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
	// Frugal says that the user does not wait for each send to complete, so hardware need not tell.
	Frugal bool
	// Resends says that the user takes a datagram that cannot be sent for a lost one.
	Resends bool
}

// Slots is a queue pair whose messages pass through fixed slots of memory that it
// owns, or lie in memory of mem.Alloc, so that it can be destroyed at any time. A soft device gathers payloads
// from where they lie, and lends its datagrams, so it needs few of them.
type Slots struct {
	QP      verbs.QP
	made    *QP
	adapter *Adapter
	shape   Shape
	limits  verbs.Limits
	slabs   []*mem.Buffer
	deliver func(cc.Time, verbs.Datagram)

	// Send number n uses sendSlots[n mod their count]. Invariant: completed <=
	// prepared <= completed + that count.
	sendSlots           []verbs.SGE
	prepared, completed uint64
	// signalled counts the sends up to the last that will give a completion.
	signalled uint64
	loans     ring.Queue[loan]
	sends     []verbs.Send
	sges      []verbs.SGE

	recvSlots []verbs.SGE
	reposts   []verbs.Recv

	// Soft-RoCE stops a queue pair at the first datagram that has no route. Unless it is nil,
	// restarter then readies it again, once all its requests have completed.
	restarter restarter
	stopped   bool
}

type restarter interface{ Restart() error }

// A loan is a buffer or a route that the first until sends may use.
type loan struct {
	until  uint64
	buffer *mem.Buffer
	key    uint32
	route  verbs.Route
}

// Reserve takes the memory, and a NIC's queue pair. It must not be called under the driver's lock, as the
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
	if err == nil && !adapter.Info.Soft {
		if err = s.makeQP(); err != nil {
			s.releaseSlabs()
		}
	}
	return err
}

func (s *Slots) makeQP() (err error) {
	limits := verbs.Limits{SendDepth: max(len(s.sendSlots), 1), RecvDepth: max(len(s.recvSlots), 1), SendSGEs: 2, Inline: wantInline}
	if s.adapter.Info.Soft {
		limits.SendSGEs = wantSGEs
	}
	if s.made, err = s.adapter.MakeQP(s.shape.Type, limits, nil); err != nil {
		return err
	}
	s.QP, s.limits = s.made.QP, s.made.Limits()
	if s.shape.Resends && s.adapter.Info.Emulated {
		s.restarter, _ = s.QP.(restarter)
	}
	return nil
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

// Open starts the queue pair. Its owner passes completions to Complete, and deliver
// gets each message that arrives, for as long as it runs.
func (s *Slots) Open(owner Owner, deliver func(cc.Time, verbs.Datagram)) error {
	s.deliver = deliver
	if s.adapter.Info.Soft {
		if err := s.makeQP(); err != nil {
			return err
		}
	}
	s.adapter.Adopt(s.made, owner)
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
// completions are of no interest.
func (s *Slots) Close() {
	if s.made == nil {
		s.releaseSlabs()
		return
	}
	s.adapter.disown(s.made)
	closing := *s
	s.made, s.slabs, s.loans = nil, nil, ring.Queue[loan]{}
	s.later(func() {
		closing.made.Discard()
		closing.releaseSlabs()
		closing.repay(math.MaxUint64)
	})
}

// later gives the device a command whose result nobody waits for.
func (s *Slots) later(command func()) {
	if s.adapter.Info.Soft {
		command()
	} else {
		s.adapter.background(command)
	}
}

func (s *Slots) releaseSlabs() {
	for _, slab := range s.slabs {
		slab.Release()
	}
	s.slabs = nil
}

// CloseRoute closes a route, which may be nil, once the first count sends have completed or
// the queue pair is gone. It must precede Close.
func (s *Slots) CloseRoute(route verbs.Route, count uint64) {
	switch {
	case route == nil:
	case count > s.completed:
		s.loans.Push(loan{until: count, route: route})
	default:
		s.later(func() { _ = route.Close() }) // closing the device frees what this could not
	}
}

func (s *Slots) repay(completed uint64) {
	for s.loans.Len() > 0 && s.loans.At(0).until <= completed {
		l := s.loans.Pop()
		l.buffer.Release()
		s.CloseRoute(l.route, 0)
	}
}

// Receives is how many messages can arrive between two calls of Repost, or 0 if
// the device lends them.
func (s *Slots) Receives() int { return len(s.recvSlots) - s.withheld() }

// withheld is how many used receives may wait for company before they are posted.
func (s *Slots) withheld() int {
	if !s.shape.Frugal {
		return 0
	}
	return min(repostEvery-1, len(s.recvSlots)/repostEvery)
}

// Complete takes a completion, and returns how many sends it ends. If there are
// none, Repost is due.
func (s *Slots) Complete(now cc.Time, c *verbs.Completion) (sent int, err error) {
	switch {
	case s.restarter != nil && (c.Status == verbs.LocalOperation || c.Status == verbs.Flushed):
		s.stopped = true
	case c.Status != verbs.Success:
		if c.ID&recvID == 0 {
			s.completed = c.ID + 1
		}
		return 0, fmt.Errorf("%s: %v (vendor code %#x)", s.adapter.Info.Name, c.Status, c.Vendor)
	case c.ID&recvID != 0:
		d := verbs.Datagram{Payload: s.recvSlots[c.ID&^recvID].Data[:c.Length], SourceQP: c.SourceQP}
		if s.shape.Type == verbs.UD {
			s.unwrap(&d)
		}
		s.deliver(now, d)
	}
	if c.ID&recvID != 0 {
		s.reposts = append(s.reposts, verbs.Recv{ID: c.ID, Into: s.recvSlots[c.ID&^recvID]})
	} else {
		sent, s.completed = int(c.ID+1-s.completed), c.ID+1
		s.repay(s.completed)
	}
	if s.stopped && s.completed == s.prepared && len(s.reposts) == len(s.recvSlots) {
		s.stopped = false
		return sent, errors.Join(s.restarter.Restart(), s.Repost())
	}
	return sent, nil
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
	if len(s.reposts) <= s.withheld() || s.stopped {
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
	slot.Data = slot.Data[:s.shape.Header]
	if s.adapter.Info.Soft {
		if len(payload) >= s.limits.SendSGEs {
			payload = [][]byte{slices.Concat(payload...)}
		}
		s.sges = append(s.sges, slot)
		for _, piece := range payload {
			s.sges = append(s.sges, verbs.SGE{Data: piece})
		}
	} else if sge, ok := s.borrow(payload); ok {
		s.sges = append(s.sges, slot, sge)
	} else {
		for _, piece := range payload {
			slot.Data = append(slot.Data, piece...)
		}
		s.sges, send.Inline = append(s.sges, slot), len(slot.Data) <= s.limits.Inline
	}
	send.ID, send.Gather = s.prepared, s.sges[first:]
	s.sends = append(s.sends, send)
	s.prepared++
	return s.prepared
}

// borrow describes the payload of the next send, if a NIC can take it from where it lies.
func (s *Slots) borrow(payload [][]byte) (verbs.SGE, bool) {
	if len(payload) != 1 || len(payload[0]) < minLent || s.limits.SendSGEs < 2 {
		return verbs.SGE{}, false
	}
	// A packet usually follows its neighbour.
	if last := s.lastLoan(); last != nil {
		if _, inside := heap.OffsetIn(last.buffer.Bytes(), payload[0]); inside {
			last.until = s.prepared + 1
			return verbs.SGE{Data: payload[0], Key: last.key}, true
		}
	}
	sge, buffer := s.adapter.Memory.Allocated(payload[0])
	if buffer != nil {
		s.loans.Push(loan{until: s.prepared + 1, buffer: buffer, key: sge.Key})
	}
	return sge, buffer != nil
}

// lastLoan returns the latest loan if it is that of a buffer, and otherwise nil.
func (s *Slots) lastLoan() *loan {
	if n := s.loans.Len(); n > 0 && s.loans.At(n-1).buffer != nil {
		return s.loans.At(n - 1)
	}
	return nil
}

// Pending reports whether any of the first count sends may yet read its payload's memory.
func (s *Slots) Pending(count uint64) bool { return s.completed < min(count, s.signalled) }

// Post posts the prepared sends. Their slots come back with the next completion.
func (s *Slots) Post() error {
	if len(s.sends) == 0 {
		return nil
	}
	loan, quiet := s.lastLoan(), uint64(min(signalEvery, len(s.sendSlots)/4))
	if !s.shape.Frugal || s.adapter.Info.Soft || s.prepared-s.signalled >= quiet || loan != nil && loan.until > s.signalled {
		s.sends[len(s.sends)-1].Signaled, s.signalled = true, s.prepared
	}
	n, err := s.QP.PostSend(s.sends)
	s.prepared -= uint64(len(s.sends) - n) // what was refused never completes
	s.signalled = min(s.signalled, s.prepared)
	clear(s.sends) // their gather lists may lie in arrays that s.sges has outgrown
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

package ud

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A layout is how an endpoint's memory is cut up: into slabs, and those into slots
// for one packet each.
type layout struct{ slab, sendSlabs, recvSlabs int }

// layouts are tried in turn until one fits in the memory that may be registered.
var layouts = []layout{{256 << 10, 4, 16}, {256 << 10, 1, 3}, {16 << 10, 1, 2}}

const (
	maxSendSlots = 512
	maxRecvSlots = 2048
	wantSGEs     = 32
	wantInline   = 256
	// recvID marks the ID of a receive, whose other bits are its slot. That of a
	// send is its number.
	recvID = 1 << 63
)

// An endpoint is the queue pair that a device's sessions share.
type endpoint struct {
	hub    *rdma.Hub
	qp     verbs.QP
	limits verbs.Limits
	slabs  []*mem.Buffer
	timer  wheel.Timer
	failed error

	sessions idmap.Map[uint32, session]
	lastID   uint32
	dropped  uint64

	// Send number n uses sendSlots[n mod their count]. Invariant: completed <=
	// prepared <= completed + that count. A soft device gathers payloads from where
	// they lie, so its slots hold only headers.
	sendSlots           []verbs.SGE
	prepared, completed uint64
	sends               []verbs.Send
	sges                []verbs.SGE
	// waiting has the sessions that found no free slot.
	waiting ring.Queue[*session]

	// A device that lends its datagrams needs no receives.
	recvSlots []verbs.SGE
	reposts   []verbs.Recv
}

func newEndpoint(hub *rdma.Hub, do func(func())) (*endpoint, error) {
	e := &endpoint{hub: hub}
	e.timer.Task = e
	if hub.Info.Soft {
		for slot := range slices.Chunk(make([]byte, maxSendSlots*headerSize), headerSize) {
			e.sendSlots = append(e.sendSlots, verbs.SGE{Data: slot})
		}
	} else if err := e.reserve(); err != nil {
		return nil, err
	}
	var err error
	do(func() {
		if err = e.open(); err != nil {
			_ = e.Close() // it cannot fail
		}
	})
	return e, err
}

func (e *endpoint) reserve() (err error) {
	usable := layouts
	if e.hub.Memory.Scarce() {
		usable = layouts[1:]
	}
	for _, l := range usable {
		if e.slabs, err = e.hub.Memory.Reserve(slices.Repeat([]int{l.slab}, l.sendSlabs+l.recvSlabs)); err == nil {
			e.sendSlots = e.cut(e.slabs[:l.sendSlabs], e.hub.Info.MTU, maxSendSlots)
			e.recvSlots = e.cut(e.slabs[l.sendSlabs:], verbs.PrefixSize+e.hub.Info.MTU, maxRecvSlots)
			break
		}
	}
	return err
}

func (e *endpoint) cut(slabs []*mem.Buffer, size, most int) (slots []verbs.SGE) {
	for _, slab := range slabs {
		for rest := slab.Bytes(); len(rest) >= size && len(slots) < most; rest = rest[size:] {
			slot, _ := e.hub.Memory.SGE(rest[:size:size], slab)
			slots = append(slots, slot)
		}
	}
	return slots
}

func (e *endpoint) open() (err error) {
	limits := verbs.Limits{SendDepth: len(e.sendSlots), RecvDepth: max(len(e.recvSlots), 1), SendSGEs: 1, Inline: wantInline}
	if e.hub.Info.Soft {
		limits.SendSGEs = wantSGEs
	}
	if e.qp, err = e.hub.NewQP(verbs.UD, limits, e); err != nil {
		return err
	}
	e.limits = e.qp.Limits()
	if e.hub.Info.Soft {
		lender, ok := e.qp.(verbs.Lender)
		if !ok {
			return fmt.Errorf("the soft device %s does not lend its datagrams", e.hub.Info.Name)
		}
		lender.Lend(e.route)
		return nil
	}
	for i, slot := range e.recvSlots {
		e.reposts = append(e.reposts, verbs.Recv{ID: recvID | uint64(i), Into: slot})
	}
	return e.repost()
}

// Close destroys the queue pair before its memory is released. Its last
// completions are of no interest: nothing but the slots is on loan to the device.
func (e *endpoint) Close() error {
	if e.qp != nil {
		e.hub.CloseQP(e.qp)
	}
	for _, slab := range e.slabs {
		slab.Release()
	}
	return nil
}

// credits is how many packets a new session's peer may have in flight. A NIC's
// receives are shared out, down to a floor; beyond that, bursts overflow them and
// the senders' controllers back off.
func (e *endpoint) credits() int {
	if e.hub.Info.Soft {
		return maxCredits
	}
	return max(len(e.recvSlots)/(e.sessions.Len()+1), min(sharedCredits, len(e.recvSlots)/2))
}

// Complete implements rdma.Owner.
func (e *endpoint) Complete(now cc.Time, c *verbs.Completion) {
	switch {
	case c.Status != verbs.Success:
		if c.ID&recvID == 0 {
			e.completed = c.ID + 1
		}
		e.Fail(fmt.Errorf("%s: %v (vendor code %#x)", e.hub.Info.Name, c.Status, c.Vendor))
	case c.ID&recvID != 0:
		slot := e.recvSlots[c.ID&^recvID]
		d := e.unwrap(slot.Data[:c.Length])
		d.SourceQP = c.SourceQP
		e.route(now, d)
		e.reposts = append(e.reposts, verbs.Recv{ID: c.ID, Into: slot})
		e.hub.Timers.Wake(&e.timer, wheel.Now)
	default:
		freed := c.ID + 1 - e.completed
		for e.completed = c.ID + 1; freed > 0 && e.waiting.Len() > 0; freed-- {
			s := e.waiting.Pop()
			s.waiting = false
			s.Wake()
		}
	}
}

// unwrap reads the network header that a device leaves before a payload.
func (e *endpoint) unwrap(b []byte) verbs.Datagram {
	d := verbs.Datagram{Payload: b[verbs.PrefixSize:]}
	const congested = 0b11
	switch {
	case e.hub.Info.InfiniBand: // the header is there only between subnets
	case e.hub.Info.Address.GID.Is4():
		d.Source, d.Marked = netip.AddrFrom4([4]byte(b[32:])), b[21]&congested == congested
	default:
		d.Source, d.Marked = netip.AddrFrom16([16]byte(b[8:])), b[1]>>4&congested == congested
	}
	return d
}

// route hands a datagram to its session.
func (e *endpoint) route(now cc.Time, d verbs.Datagram) {
	var h header
	if h.parse(d.Payload) {
		if s := e.sessions.Get(h.session); s != nil && s.hears(&h, &d) && s.receive(now, &h, &d) {
			return
		}
	}
	e.dropped++
}

// Flush posts the receives that have been used.
func (e *endpoint) Flush(cc.Time) cc.Time {
	if e.failed == nil {
		if err := e.repost(); err != nil {
			e.Fail(fmt.Errorf("post to %s: %w", e.hub.Info.Name, err))
		}
	}
	return cc.Never
}

func (e *endpoint) repost() error {
	_, err := e.qp.PostRecv(e.reposts)
	e.reposts = e.reposts[:0]
	return err
}

// Stalled implements rdma.Owner. A device knows nothing of a UD flow.
func (*endpoint) Stalled(cc.Time, string) {}

// Fail ends every session, and has later ones start afresh on a new device.
func (e *endpoint) Fail(cause error) {
	if e.failed != nil {
		return
	}
	e.failed = errors.Join(cause, e.qp.Abort())
	e.hub.Retire()
	for _, id := range e.sessions.Keys() {
		e.sessions.Get(id).Fail(e.failed)
	}
}

// room reports whether a packet can be prepared. If not, s is woken when one can.
func (e *endpoint) room(s *session) bool {
	if e.prepared-e.completed < uint64(len(e.sendSlots)) {
		return true
	}
	if !s.waiting {
		s.waiting = true
		e.waiting.Push(s)
	}
	return false
}

// prepare queues a packet for post. There must be room.
func (e *endpoint) prepare(s *session, h *header, payload [][]byte) {
	slot, first := e.sendSlots[e.prepared%uint64(len(e.sendSlots))], len(e.sges)
	h.put(slot.Data)
	send := verbs.Send{ID: e.prepared, Route: s.route, RemoteQP: s.peerQP, Trimmable: s.trimming && h.kind <= kindChunk}
	switch {
	case !e.hub.Info.Soft:
		slot.Data = slot.Data[:headerSize]
		for _, piece := range payload {
			slot.Data = append(slot.Data, piece...)
		}
		payload, send.Inline = nil, len(slot.Data) <= e.limits.Inline
	case len(payload) >= e.limits.SendSGEs:
		payload = [][]byte{slices.Concat(payload...)}
	}
	e.sges = append(e.sges, slot)
	for _, piece := range payload {
		e.sges = append(e.sges, verbs.SGE{Data: piece})
	}
	send.Gather = e.sges[first:]
	e.sends = append(e.sends, send)
	e.prepared++
}

// post posts the prepared packets, signalling the last so that all their slots
// come back.
func (e *endpoint) post() {
	if len(e.sends) == 0 {
		return
	}
	e.sends[len(e.sends)-1].Signaled = true
	n, err := e.qp.PostSend(e.sends)
	e.prepared -= uint64(len(e.sends) - n) // what was refused never completes
	clear(e.sges)
	e.sends, e.sges = e.sends[:0], e.sges[:0]
	if err != nil {
		e.Fail(fmt.Errorf("post to %s: %w", e.hub.Info.Name, err))
	}
}

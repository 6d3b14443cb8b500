package ud

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

var layouts = []rdma.Layout{
	{Slab: 256 << 10, SendSlabs: 4, RecvSlabs: 16},
	{Slab: 256 << 10, SendSlabs: 1, RecvSlabs: 3},
	{Slab: 16 << 10, SendSlabs: 1, RecvSlabs: 2},
}

const (
	maxSendSlots = 512
	maxRecvSlots = 2048
)

// An endpoint is the queue pair that a device's sessions share.
type endpoint struct {
	adapter *rdma.Adapter
	do      func(func()) // takes the driver's lock
	slots   rdma.Slots
	timer   wheel.Timer
	failed  error

	sessions idmap.Map[uint32, session]
	lastID   uint32
	dropped  uint64
	// waiting has the sessions that found no free slot.
	waiting  ring.Queue[*session]
	schedule flow.Schedule
}

func newEndpoint(adapter *rdma.Adapter, do func(func())) (*endpoint, error) {
	e := &endpoint{adapter: adapter, do: do}
	e.timer.Task = e
	err := e.slots.Reserve(adapter, rdma.Shape{
		Type: verbs.UD, Size: adapter.Info.MTU, Header: headerSize, Sends: maxSendSlots, Recvs: maxRecvSlots, Layouts: layouts,
		Frugal: true, Resends: true,
	})
	if err != nil {
		return nil, err
	}
	do(func() {
		if err = e.slots.Open(e, e.route); err != nil {
			e.slots.Close()
		}
	})
	return e, err
}

// Close is called by the adapter, whose connections share the endpoint.
func (e *endpoint) Close() error {
	e.slots.Close()
	return nil
}

// credits is how many packets a new session's peer may have in flight. A NIC's
// receives are shared out, down to a floor; beyond that, bursts overflow them and
// the senders' controllers back off.
func (e *endpoint) credits() int {
	if e.adapter.Info.Soft {
		return maxCredits
	}
	receives := e.slots.Receives()
	return max(receives/(e.sessions.Len()+1), min(sharedCredits, receives/2))
}

// Complete implements rdma.Owner.
func (e *endpoint) Complete(now cc.Time, c *verbs.Completion) {
	freed, err := e.slots.Complete(now, c)
	e.check(err)
	if freed == 0 {
		e.adapter.Timers.Wake(&e.timer, wheel.Now)
	}
	for ; freed > 0 && e.waiting.Len() > 0; freed-- {
		s := e.waiting.Pop()
		s.waiting = false
		s.Wake()
	}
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
		e.check(e.slots.Repost())
	}
	return cc.Never
}

// Stalled implements rdma.Owner. A device knows nothing of a UD flow.
func (*endpoint) Stalled(cc.Time, string) {}

func (e *endpoint) check(err error) {
	if err != nil {
		e.Fail(err)
	}
}

// Fail ends every session, and has later ones start afresh on a new device.
func (e *endpoint) Fail(cause error) {
	if e.failed != nil {
		return
	}
	e.failed = errors.Join(cause, e.slots.QP.Abort())
	e.adapter.Retire()
	for _, id := range e.sessions.Keys() {
		e.sessions.Get(id).Fail(e.failed)
	}
}

// room reports whether a packet can be prepared. If not, s is woken when one can.
func (e *endpoint) room(s *session) bool {
	if e.slots.Room() {
		return true
	}
	if !s.waiting {
		s.waiting = true
		e.waiting.Push(s)
	}
	return false
}

// prepare queues a packet for the session's next post. There must be room.
func (e *endpoint) prepare(s *session, h *header, payload [][]byte) {
	e.prepareBy(s, way{}, h, payload)
}

// A way is what one packet does otherwise than its session's route.
type way struct {
	path              uint8
	urgent, telemetry bool
}

func (e *endpoint) prepareBy(s *session, w way, h *header, payload [][]byte) {
	route := s.route
	if w.urgent {
		route = s.urgent
	}
	h.put(e.slots.Header())
	s.lastSend = e.slots.Prepare(verbs.Send{
		Route: route, RemoteQP: s.peerQP, Trimmable: s.trimming && h.kind <= kindChunk, Telemetry: w.telemetry, Path: w.path,
	}, payload)
}

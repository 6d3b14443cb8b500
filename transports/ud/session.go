package ud

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// Credits bound a sender's packets from its oldest unacknowledged one on.
	maxCredits    = flow.MaxSpan
	sharedCredits = 32
	// recordWindow bounds the bytes that the records among those could hold, and so what a
	// receiver holds back while it waits for a lost one.
	recordWindow = 2 * verbs.MaxWindow

	// A chunk is a whole number of packets, so that only its message's last is
	// short and ends a batch.
	maxChunkPieces = 256
	// maxChunks bounds the chunks in flight.
	maxChunks = 256

	// recheck is how soon a session that waits for the device looks again.
	recheck = time.Millisecond
	// drainLimit is how long a closing session waits for its sends to complete.
	drainLimit = time.Second
)

// A softRoute follows a peer that moves, and adapts to a path that narrows.
type softRoute interface {
	Peer() netip.AddrPort
	Check(now cc.Time)
}

// A session is one end of a connection.
type session struct {
	endpoint *endpoint
	end      transports.Endpoint
	timer    wheel.Timer
	plan     rdma.Plan
	events   rdma.Events

	id, epoch         uint32
	peerID, peerEpoch uint32
	peerQP            verbs.QPN
	peerAddr          netip.Addr
	// route is set once the session is connected, and soft too if that is between soft devices.
	route verbs.Route
	soft  softRoute
	// payload is the most that a packet carries after its header.
	payload, chunkSize             int
	selective, trimming, multipath bool
	// These are nil in a session that does not use them. telemetry is the field of the
	// last packet, and urgent the route of requests and of speculative packets.
	telemetry   []byte
	reservation *flow.Reservation
	urgent      verbs.Route

	sending
	receiving
	// progress counts the pieces of chunks that have arrived or been sent.
	progress uint64

	// waiting says that it is in its endpoint's queue for send slots.
	waiting bool
	// After a failure the session waits, until drainBy, for the endpoint to complete
	// the sends before number lastSend: they may read its chunks.
	cause    error
	lastSend uint64
	drainBy  cc.Time
	closed   bool
}

func (s *session) Open(plan rdma.Plan, events rdma.Events) (rdma.Offer, error) {
	e := s.endpoint
	s.plan, s.events = plan, events
	if e.failed != nil {
		return rdma.Offer{}, e.failed
	}
	credits := e.credits()
	for s.id == 0 || e.sessions.Get(s.id) != nil {
		e.lastID++
		s.id = e.lastID
	}
	s.epoch, s.firstSent = e.adapter.Epoch(), e.adapter.FirstSequence()
	e.sessions.Put(s.id, s)
	return rdma.Offer{
		QPs: []verbs.QPN{e.slots.QP.Num()}, PSN: s.firstSent, Session: s.id, Epoch: s.epoch,
		Credits: credits, ChunkSize: driver.MaxChunk,
	}, nil
}

func (s *session) Connect(a rdma.Agreement) (err error) {
	e := s.endpoint
	var route verbs.Route
	e.adapter.Command(e.do, func() { route, err = e.adapter.Device.NewRoute(a.Address, a.Class) })
	if err != nil {
		return err
	}
	e.do(func() {
		if err = s.agree(a); err != nil {
			e.slots.CloseRoute(route, 0)
			return
		}
		s.route = route
		if a.Kind.Soft {
			s.soft, _ = route.(softRoute)
		}
	})
	return err
}

func (s *session) agree(a rdma.Agreement) error {
	peer := a.Offer
	s.payload = int(a.Path.MTU) - headerSize
	switch {
	case s.cause != nil:
		return s.cause
	case len(peer.QPs) != 1 || peer.Credits < 1 || peer.ChunkSize < s.payload:
		return errors.New("the peer did not offer one queue pair, credits and chunks of at least a packet")
	}
	s.peerID, s.peerEpoch, s.peerQP, s.peerAddr = peer.Session, peer.Epoch, peer.QPs[0], a.Address.GID
	s.firstReceived, s.credits = peer.PSN, flow.Seq(min(peer.Credits, maxCredits))
	s.selective, s.trimming = s.plan.Scheme.Selective, s.plan.Scheme.Trimming
	s.chunkSize = s.payload * min(min(peer.ChunkSize, driver.MaxChunk)/s.payload, maxChunkPieces)

	path := a.Path
	path.MTU = cc.Bytes(s.payload)
	path.MaxWindow = min(path.MaxWindow, cc.Bytes(s.credits)*path.MTU)
	plan := s.plan.To(a.Address)
	controller, err := plan.NewController(path)
	if err != nil {
		return err
	}
	s.multipath = plan.Multipath(controller)
	if plan.Telemetry() {
		s.telemetry = make([]byte, roce.TelemetrySize)
	}
	s.receiver.Timing = s.endpoint.adapter.Timing
	s.sender.Init(flow.Config{
		Path: path, Controller: controller, Scheme: s.plan.Scheme, MaxTimeout: rdma.MaxTimeout, Echoes: true,
		Multipath: s.multipath, Timing: s.receiver.Timing,
	})
	if terms := s.sender.Reserved(); terms != nil {
		return s.reserve(terms, a)
	}
	return nil
}

func (s *session) Wake()                        { s.wakeAt(wheel.Now) }
func (s *session) wakeAt(at cc.Time)            { s.endpoint.adapter.Timers.Wake(&s.timer, at) }
func (s *session) Alloc(n int) *mem.Buffer      { return mem.Get(n) }
func (s *session) Attach(e transports.Endpoint) { s.end = e }
func (s *session) Sizes() (record, chunk int)   { return s.payload, s.chunkSize }

func (s *session) Stats() transports.Stats {
	stats := s.endpoint.adapter.Stats(s.sender.Stats())
	stats.Dropped += s.endpoint.dropped
	stats.Progress, stats.Duplicates = s.progress, s.receiver.Duplicates()
	return stats
}

// Flush sends what is due, and returns when more will be.
func (s *session) Flush(now cc.Time) cc.Time {
	if s.cause == nil && s.route != nil {
		if s.sender.Expire(now).Stalled {
			s.events.Stalled(now, fmt.Sprintf("%v acknowledges nothing", s.peerAddr))
		}
		if s.soft != nil && s.sender.Stuck(now) {
			s.soft.Check(now)
		}
	}
	switch {
	case s.cause != nil:
		return s.drain(now)
	case s.route == nil:
		return cc.Never
	}
	// An acknowledgement rides on data, unless it has more to say than a header holds.
	if s.receiver.Disordered() || s.telemetry != nil {
		s.acknowledge(now)
	}
	more := s.transmit(now)
	s.acknowledge(now)
	s.returnTrims()
	deadline := cc.Never
	if s.reservation != nil {
		s.flushReservation(now)
		deadline = s.reservation.Deadline()
	}
	s.endpoint.check(s.endpoint.slots.Post())
	switch {
	case s.waiting:
		return now.Add(recheck)
	case more:
		return wheel.Now
	}
	return min(deadline, s.sender.Deadline(), s.receiver.Deadline())
}

// Fail leaves the work to the next Flush. By then a soft device has sent, and so
// stopped reading, whatever was posted.
func (s *session) Fail(cause error) {
	if s.cause == nil {
		s.cause = cause
		s.endpoint.sessions.Take(s.id)
		s.Wake()
	}
}

func (s *session) drain(now cc.Time) cc.Time {
	if s.closed {
		return cc.Never
	}
	if s.drainBy == 0 {
		s.drainBy = now.Add(drainLimit)
		if s.reservation != nil {
			s.reservation.Close(now)
		}
	}
	if s.endpoint.slots.Pending(s.lastSend) && now < s.drainBy {
		return now.Add(recheck)
	}
	s.closed = true
	s.endpoint.slots.CloseRoute(s.route, s.lastSend)
	s.endpoint.slots.CloseRoute(s.urgent, s.lastSend)
	s.closeSending()
	s.closeReceiving()
	s.events.Closed(s.cause)
	return cc.Never
}

package ud

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
)

// reserve readies a session whose flows need their receivers' permission.
func (s *session) reserve(terms *cc.Reserved, a rdma.Agreement) error {
	s.reservation = s.endpoint.schedule.Join(&s.sender, s.Wake)
	if terms.PriorityClass == 0 {
		return nil
	}
	a.Class.Traffic = terms.PriorityClass
	route, err := s.endpoint.adapter.Device.NewRoute(a.Address, a.Class)
	if err == nil {
		s.urgent = route
	}
	return err
}

// demand tells the sender what waits, up to the end of the next chunk.
func (s *session) demand(now cc.Time, record bool) {
	var waiting flow.Seq
	if record {
		waiting++
	}
	if s.cutting() == nil && s.chunkWaits() {
		s.takeChunk()
	}
	if c := s.cutting(); c != nil {
		waiting += flow.Seq(c.count - c.next)
	}
	if s.chunkWaits() {
		waiting++
	}
	s.sender.Demand(now, waiting, record)
}

// receiveReservation takes a request or a grant, and reports whether it made sense.
func (s *session) receiveReservation(now cc.Time, h *header) bool {
	if s.reservation == nil {
		return false
	}
	if h.kind == kindRequest {
		end, ok := flow.Extend(h.seq, s.firstReceived, s.receiver.Expected())
		return ok && s.reservation.Request(now, flow.Request{End: end, RTT: h.held})
	}
	end, ok := flow.Extend(h.seq, s.firstSent, s.sender.Oldest())
	s.Wake()
	return ok && s.sender.Granted(now, flow.Grant{End: end, Extra: uint32(h.held)})
}

func (s *session) noteTrimmed(now cc.Time, h *header) {
	if seq, ok := flow.Extend(h.seq, s.firstReceived, s.receiver.Expected()); ok && s.reservation != nil {
		s.reservation.Trimmed(now, seq)
	}
}

// flushReservation prepares the request and the grant that are due.
func (s *session) flushReservation(now cc.Time) {
	s.reservation.Expire(now)
	h := header{session: s.peerID, epoch: s.peerEpoch}
	if !s.endpoint.room(s) {
		return
	}
	if grant, ok := s.reservation.TakeGrant(now); ok {
		h.kind, h.seq, h.held = kindGrant, s.firstReceived+uint32(grant.End), time.Duration(grant.Extra)
		s.endpoint.prepare(s, &h, nil)
	}
	if !s.endpoint.room(s) {
		return
	}
	if request, ok := s.sender.TakeRequest(); ok {
		h.kind, h.seq, h.held = kindRequest, s.firstSent+uint32(request.End), request.RTT
		s.endpoint.prepareBy(s, way{urgent: s.urgent != nil && s.sender.RequestsAreUrgent()}, &h, nil)
	}
}

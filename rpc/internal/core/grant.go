package core

import (
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// mostWindow covers 1 Gb/s at a round trip of 130 ms.
const mostWindow = 16 << 20

// receiver is the receiving half of a connection's flow control.
type receiver struct {
	allowances [2]allowance
	// offers has a stand-in for the stream of each call that has been offered.
	offers  idmap.Map[streamID, Stream]
	offered offered
}

// inbound is the receiving half of a stream.
type inbound struct {
	// waiting says that its reader is.
	waiting bool
	// received counts its messages, and incomplete the large ones that have yet to land.
	received   uint32
	incomplete int
	// window is 0 until it has been named. Of it the peer has taken so much, of which it has
	// yet to hear that freed has been read.
	window, taken, freed int
	// offer is the cost of the message that the peer has offered. The stream has a claim or a
	// grant for it, or neither.
	offer int
	claim *quota.Claim
	grant charge
	// widened says that the window has grown since the offer came.
	widened bool
}

// admitMessage checks a message for stream s, which may be nil, and charges it.
func (c *Conn) admitMessage(s *Stream, f *frame) (err error) {
	opens, cost := f.flags&flagOpen != 0, costOf(f.flags, int(f.header), int(f.value))
	switch {
	case int(f.value) > c.cfg.Limits.MaxMessage || int(f.header) > MaxHeader(c.cfg.Limits, c.serves()):
		return violation("it sent a message of %d bytes with a header of %d, beyond this end's limits", f.value, f.header)
	case opens && (s != nil || !c.serves()):
		return violation("it may not open stream %d", f.stream)
	case opens:
		s = c.offers.Take(f.stream)
		if s != nil && s.Clock != nil {
			c.offered = offered{s.Clock, s.asked}
		}
	}
	switch {
	case f.flags&flagGranted == 0:
		if c.serves() || f.flags&flagEnd == 0 {
			c.charge, err = c.spend(classOf(f.flags), cost)
		}
	case s != nil && s.grant.size == cost:
		c.charge, s.grant = s.grant, charge{}
	case opens || s != nil && s.err == nil && !s.finished:
		err = violation("it sent a message that was not granted")
	}
	if s != nil {
		s.received++
		if s.offer > 0 {
			c.withdrawOffer(s)
		}
	}
	return err
}

func (c *Conn) receiveOffer(f *frame) error {
	s, cost := c.streams.Get(f.stream), int(f.value)
	switch {
	case cost < messageCost || cost > costOf(f.flags, MaxHeader(c.cfg.Limits, c.serves()), c.cfg.Limits.MaxMessage):
		return violation("it offered a message of %d bytes", cost)
	case f.flags&flagOpen == 0:
		if s != nil && s.offer == 0 && s.err == nil && !s.finished && !s.peerEnded {
			s.offer = cost
			s.answer([]byte{})
			c.consider(s)
		}
		return nil
	case !c.serves() || s != nil || c.offers.Get(f.stream) != nil || c.offers.Len() == maxOffers:
		return violation("it may not offer stream %d", f.stream)
	}
	s = new(Stream)
	s.id, s.offer = f.stream, cost
	c.offers.Put(s.id, s)
	c.claimOffer(s, quota.Requests)
	if c.observes(f.flags) {
		c.timeRequest(s, f.flags)
	}
	if s.claim == nil && int64(2*cost) <= min(mostCredit, c.quota.Most(quota.Credit)) {
		c.raise(ofCalls, 2*cost)
		c.refill(ofCalls)
	}
	return nil
}

// consider grants a stream's offer if its reader is waiting, or if there is room to read ahead.
func (c *Conn) consider(s *Stream) {
	if s.offer == 0 {
		return
	}
	dry, scarce := s.waiting && s.inbox.Len() == 0, c.quota.HalfFull(quota.ReadAhead)
	if dry && !s.widened && (!s.KeepsRequest || s.Series) {
		c.widen(s, scarce)
	}
	switch {
	case s.claim != nil || s.grant.size > 0:
	case dry && s.KeepsRequest && s.kept.size == 0: // what follows must not wait for what it holds
		c.claimOffer(s, quota.Kept)
	case dry:
		c.claimOffer(s, quota.Awaited)
	case s.taken < windowOf(s.window, scarce) && c.quota.TryTake(quota.ReadAhead, s.offer):
		if s.window > 0 {
			c.raise(ofStreams, 2*s.offer)
			c.refill(ofStreams)
		}
		c.grantOffer(s, quota.ReadAhead)
	}
	c.restage(s)
}

// widen doubles the window of a stream whose reader has run dry while its sender was held back.
func (c *Conn) widen(s *Stream, scarce bool) {
	window := min(2*max(windowOf(s.window, scarce), s.offer), mostWindow)
	c.raise(ofStreams, max(2*(window-s.window), 2*s.offer, 2*window-c.allowances[ofStreams].target))
	c.refill(ofStreams)
	s.window, s.widened = window, true
	c.sendWindow(s)
}

func (c *Conn) sendWindow(s *Stream) {
	c.control(frame{kind: frameWindow, header: uint32(s.window), value: uint32(s.freed), stream: s.id})
	s.taken, s.freed = s.taken-s.freed, 0
}

func (c *Conn) claimOffer(s *Stream, use quota.Use) {
	s.claim = c.quota.Claim(use, s.offer, func(claim *quota.Claim) {
		c.mu.Lock()
		defer c.unlock()
		if s.claim == claim {
			s.claim = nil
			c.grantOffer(s, use)
		}
	})
	if s.claim == nil {
		c.grantOffer(s, use)
	}
}

func (c *Conn) grantOffer(s *Stream, use quota.Use) {
	s.grant = charge{use: use, size: s.offer}
	c.control(frame{kind: frameGrant, header: s.received, stream: s.id})
	c.restage(s)
}

func (c *Conn) withdrawOffer(s *Stream) {
	if s.claim != nil {
		c.quota.Cancel(s.claim)
	}
	c.refund(&s.grant)
	s.offer, s.claim, s.widened = 0, nil, false
	c.restage(s)
}

// read accounts for a message that its reader has taken.
func (c *Conn) read(s *Stream, d *delivery) {
	if s.KeepsRequest && s.kept.size == 0 {
		s.kept = d.charge
	} else {
		c.refund(&d.charge)
	}
	s.freed += d.cost
	if s.err == nil && !s.peerEnded && s.freed >= windowOf(s.window, false)/4 {
		c.sendWindow(s)
		c.consider(s)
	}
}

package softroce

import (
	"encoding/binary"
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// requester is the sending half of a connection.
type requester struct {
	sender  flow.Sender
	sendPSN roce.PSN // that of packet 0
	// Invariant: sender.Oldest() <= sender.Unsent() <= posted.
	posted   flow.Seq
	messages uint32
	// op is what it does. Of READs it may have so many reads in flight, and has a reader.
	op     verbs.Op
	reads  int
	reader *reader

	retries, rnrRetries int
	// rnrCount counts the NAKs for the oldest message.
	rnrCount   int
	rnrWaiting bool
}

// number gives a new request its packets.
func (c *connection) number(s *sendRequest) {
	s.first, s.message = c.posted, c.messages
	c.posted += flow.Seq(max(1, (s.length+c.mtu-1)/c.mtu))
	c.messages++
	s.end = c.posted
}

// request sends a burst of packets, and reports whether more could follow.
func (c *connection) request(now cc.Time) bool {
	if c.reader != nil {
		c.takeArrivals(now)
	}
	if expiry := c.sender.Expire(now); c.retries != verbs.Forever && expiry.Count > c.retries {
		c.failSend(verbs.RetryExceeded)
		return false
	} else if expiry.Stalled {
		c.reportStall()
	}
	if c.sender.Stuck(now) {
		c.route.Check(now)
	}
	c.sender.Begin(now)
	if c.reader != nil {
		return c.ask(now)
	}
	var s *sendRequest
	for sent, burst := 0, c.qp.device.timing.Burst; ; {
		if c.reservation != nil {
			c.sender.Demand(now, c.posted-c.sender.Unsent(), false)
		}
		seq, ok := c.sender.Next(now, c.sender.Unsent() < c.posted)
		if !ok || sent >= burst {
			return ok
		}
		if s == nil || seq < s.first || seq >= s.end {
			s = c.sendOf(seq)
		}
		sent += max(c.transmit(now, s, seq), roce.BTHSize)
	}
}

// transmit sends one packet of s, and returns the size of its payload.
func (c *connection) transmit(now cc.Time, s *sendRequest, seq flow.Seq) int {
	offset := int(seq-s.first) * c.mtu
	n := min(c.mtu, s.length-offset)
	first, last := seq == s.first, seq+1 == s.end
	// Hardware acknowledges only when asked. A soft peer always does, in its own
	// time, so it is asked only when nothing follows a long or an awaited message.
	t := c.sender.Sent(now, seq, n, last && (!c.softPeer || s.end == c.posted && (s.awaited || s.first+1 < s.end)))
	c.rnrWaiting = false

	// Each packet of a WRITE is a whole one. It can then land out of order, and all have one size
	// and share a batch.
	op := roce.WriteOnly
	if c.op == verbs.OpSend {
		op = roce.SendOpcode(first, last)
	}
	h := c.header(op|c.extended, c.sendPSN.Add(uint64(seq)))
	h.AckReq, h.Trimmable = t.Prompt, c.trimming
	headers := c.out.begin(h, n)
	if c.extended != 0 {
		headers = roce.Placement{Message: s.message, Offset: uint32(offset), Stamp: t.Stamp}.Append(headers)
	}
	if op == roce.WriteOnly {
		headers = s.reth(offset, n).Append(headers)
	}
	r := c.route
	if !c.plain {
		own := c.routeOf(seq)
		r = &own
	}
	c.out.add(now, r, headers, s.pieces, offset, n)
	return n
}

// routeOf returns the route of the packet that leaves now.
func (c *connection) routeOf(seq flow.Seq) route {
	r := *c.route
	if c.reservation != nil && c.sender.Urgent(seq) {
		r = c.reservation.urgent
	}
	if c.multipath {
		r.path = c.sender.Steer(seq)
	}
	r.telemetry = c.telemetry != nil
	return r
}

func (c *connection) receiveAck(now cc.Time, p *packet) bool {
	var ack flow.Ack
	switch {
	case c.extended == 0 && len(p.body) == roce.AETHSize:
	case c.extended != 0 && len(p.body) >= roce.AETHSize+roce.EchoSize+len(c.telemetry):
		echo := roce.ParseEcho(p.body[roce.AETHSize:])
		ack = flow.Ack{Echo: echo.Stamp, Held: echo.Held, Marks: echo.Marks, Selective: p.body[roce.AETHSize+roce.EchoSize:]}
		if c.telemetry != nil {
			if c.reader == nil {
				c.sender.Telemetry(now, ack.Selective)
			}
			ack.Selective = ack.Selective[roce.TelemetrySize:]
		}
	default:
		return false
	}
	// An ACK names the last packet that arrived, a NAK the first that did not.
	syndrome, psn := roce.ParseAETH(p.body).Syndrome, p.PSN
	if c.reader != nil {
		return c.heedAsReader(now, syndrome, psn)
	}
	if syndrome.IsACK() {
		psn = psn.Add(1)
	} else if !syndrome.IsNAK() && !syndrome.IsRNR() {
		return false
	}
	var ok bool
	ack.Expected, ok = extend(psn, c.sendPSN, c.sender.Oldest())
	ack.Gap = syndrome == roce.NAKSequence || len(ack.Selective) > 0
	if !ok || !c.sender.Acknowledge(now, &ack) {
		return false
	}

	sends := &c.qp.sends
	for sends.Len() > 0 && sends.At(0).end <= c.sender.Oldest() {
		c.qp.finishSend(verbs.Success)
		c.rnrCount = 0
	}
	if sends.Len() > 0 {
		c.qp.wake(wheel.Now)
		if ack.Expected == c.sender.Oldest() && ack.Expected < c.sender.Unsent() {
			c.heed(now, syndrome)
		}
	}
	return true
}

// heed acts on the responder's verdict about the oldest packet.
func (c *connection) heed(now cc.Time, syndrome roce.Syndrome) {
	switch {
	case syndrome.IsACK(), syndrome == roce.NAKSequence, syndrome.IsRNR() && c.rnrWaiting:
	case syndrome.IsRNR():
		c.rnrCount++
		if c.rnrRetries != verbs.Forever && c.rnrCount > c.rnrRetries {
			c.failSend(verbs.RNRRetryExceeded)
			return
		}
		c.rnrWaiting = true
		c.sender.Pause(now.Add(syndrome.RNRWait()))
	case syndrome == roce.NAKInvalidRequest:
		c.failSend(verbs.RemoteInvalid)
	case syndrome == roce.NAKRemoteAccess:
		c.failSend(verbs.RemoteAccess)
	default:
		c.failSend(verbs.RemoteOperation)
	}
}

func (c *connection) receiveTrimNotice(now cc.Time, p *packet) bool {
	seq, ok := extend(p.PSN, c.sendPSN, c.sender.Oldest())
	if !ok || len(p.body) != 4 {
		return false
	}
	c.sender.Trimmed(now, seq, binary.BigEndian.Uint32(p.body))
	c.qp.wake(wheel.Now)
	return true
}

func (c *connection) failSend(status verbs.Status) {
	c.qp.finishSend(status)
	_ = c.qp.Abort() // it cannot fail
}

func (c *connection) reportStall() {
	cause := fmt.Sprintf("%v acknowledges nothing", c.route.peer.addr)
	if c.out.lastError != nil {
		cause += fmt.Sprintf(" (the socket's last error: %v)", c.out.lastError)
	}
	const maxEvents = 1024 // they repeat, so a user that never asks loses nothing
	if events := &c.qp.device.events; events.Len() < maxEvents {
		events.Push(verbs.Event{Kind: verbs.QPStalled, QP: c.qp.num, Cause: cause})
	}
}

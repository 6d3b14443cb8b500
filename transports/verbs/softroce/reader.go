package softroce

import (
	"errors"
	"sort"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// maxRequest is the most packets that one request asks for.
const maxRequest = 64

// A reader is the requester of a queue pair that READs. The packets of its flow are those of the
// responses: asking for one sends it, and its arrival acknowledges it. So any controller and any
// recovery scheme govern READs, with a responder that only answers, as a NIC does.
type reader struct {
	arrived flow.Receiver
	// asked has the ends of the requests that are not wholly answered, as they were first made.
	asked   ring.Queue[flow.Seq]
	scratch []byte
}

// admit fixes what the queue pair does at its first request.
func (c *connection) admit(wr *verbs.Send) error {
	switch {
	case wr.Op != verbs.OpSend && (len(wr.Gather) != 1 || wr.Inline):
		return errors.New("softroce: a READ or a WRITE has one SGE, and is not inline")
	case c.posted > 0 && wr.Op != c.op:
		return errors.New("softroce: a queue pair does only one of SEND, READ and WRITE")
	case wr.Op == verbs.OpRead && (c.reservation != nil || c.reads < 1):
		return errors.New("softroce: a READ needs Connection.Reads, and cannot wait for a reservation")
	case wr.Op == verbs.OpRead && c.reader == nil:
		c.reader = &reader{arrived: flow.Receiver{Timing: c.qp.device.timing}}
	}
	c.op = wr.Op
	return nil
}

// sendOf returns the request that has a packet.
func (c *connection) sendOf(seq flow.Seq) *sendRequest {
	sends := &c.qp.sends
	if seq < sends.At(0).end {
		return sends.At(0)
	}
	return sends.At(sort.Search(sends.Len(), func(i int) bool { return sends.At(i).end > seq }))
}

// ask sends a burst of requests, and reports whether more could follow.
func (c *connection) ask(now cc.Time) bool {
	asked := &c.reader.asked
	for asked.Len() > 0 && *asked.At(0) <= c.sender.Oldest() {
		asked.Pop()
	}
	for sent := 0; ; sent++ {
		first, ok := c.sender.Next(now, c.sender.Unsent() < c.posted && asked.Len() < c.reads)
		if !ok || sent == maxSegments {
			return ok
		}
		s, isNew := c.sendOf(first), first == c.sender.Unsent()
		limit := min(s.end, first+maxRequest)
		if !isNew {
			limit = *asked.At(sort.Search(asked.Len(), func(i int) bool { return *asked.At(i) > first }))
		}
		// A NIC repeats only what lies within one request that it has had, so it is always asked to their ends.
		whole := !isNew && !c.softPeer
		stamp, route := c.count(now, s, first)
		end := first + 1
		for ; end < limit; end++ {
			if next, ok := c.sender.Next(now, isNew); !whole && (!ok || next != end) {
				break
			}
			c.count(now, s, end)
		}
		if isNew {
			asked.Push(end)
		}
		offset := int(first-s.first) * c.mtu
		headers := c.out.begin(c.header(roce.ReadRequest|c.extended, c.sendPSN.Add(uint64(first))), 0)
		if c.extended != 0 {
			headers = roce.Placement{Stamp: stamp}.Append(headers)
		}
		c.out.add(now, &route, s.reth(offset, min(int(end-first)*c.mtu, s.length-offset)).Append(headers), nil, 0, 0)
	}
}

// count records that a packet is being asked for, and returns its stamp and the route of its request.
func (c *connection) count(now cc.Time, s *sendRequest, seq flow.Seq) (uint32, route) {
	t := c.sender.Sent(now, seq, min(c.mtu, s.length-int(seq-s.first)*c.mtu), true)
	r := c.routeOf(seq)
	r.telemetry = false
	return t.Stamp, r
}

func (s *sendRequest) reth(offset, n int) roce.RETH {
	return roce.RETH{Address: s.remote.Address + uint64(offset), Key: s.remote.Key, Length: uint32(n)}
}

// receiveResponse takes one packet of a READ's response.
func (c *connection) receiveResponse(now cc.Time, op roce.Opcode, p *packet) bool {
	arrived := &c.reader.arrived
	at, payload, ok := c.cutPlacement(p.body)
	seq, near := extend(p.PSN, c.sendPSN, c.sender.Oldest())
	if !ok || !near || seq >= c.sender.Unsent() || p.Trimmed && !c.trimming {
		return false
	}
	c.qp.wake(wheel.Now)
	if p.Trimmed {
		c.sender.Trimmed(now, seq, at.Stamp)
		return true
	}
	if p.marked() {
		arrived.Marked(now)
	}
	switch {
	case arrived.Has(seq):
		return true
	case !c.selective && seq > arrived.Expected():
		arrived.Refuse(now, seq)
		return true
	case op != roce.ReadResponseMiddle:
		payload = payload[min(len(payload), roce.AETHSize):]
	}
	s := c.sendOf(seq)
	offset := int(seq-s.first) * c.mtu
	if len(payload) != min(c.mtu, s.length-offset) {
		return false
	}
	memcopy.Cold(s.pieces[0][offset:], payload)
	arrived.Accept(now, seq, flow.Transmission{Stamp: at.Stamp})
	copy(c.telemetry, roce.Telemetry(p.raw))
	if arrived.Expected() >= c.qp.sends.At(0).end {
		c.takeArrivals(now)
	}
	return true
}

// takeArrivals tells the flow of the responses that have come, as an acknowledgement would.
func (c *connection) takeArrivals(now cc.Time) {
	r := c.reader
	if r.arrived.TakeNotification() {
		c.sender.Notified(now)
	}
	if !r.arrived.Owed() {
		return
	}
	if c.selective && r.scratch == nil && r.arrived.Disordered() {
		r.scratch = make([]byte, flow.MaxSpan/8)
	}
	if c.telemetry != nil {
		c.sender.Telemetry(now, c.telemetry)
	}
	ack := r.arrived.Report(now, r.scratch)
	c.sender.Acknowledge(now, &ack)
	for sends := &c.qp.sends; sends.Len() > 0 && sends.At(0).end <= c.sender.Oldest(); {
		c.qp.finishSend(verbs.Success)
	}
}

// heedAsReader takes an acknowledgement. That a request has come does not mean that its response has.
func (c *connection) heedAsReader(now cc.Time, syndrome roce.Syndrome, psn roce.PSN) bool {
	seq, near := extend(psn, c.sendPSN, c.sender.Oldest())
	switch {
	case !near || seq >= c.sender.Unsent():
		return false
	case !syndrome.IsNAK() || c.qp.sends.Len() == 0:
	case syndrome != roce.NAKSequence:
		c.heed(now, syndrome)
	case seq >= c.reader.arrived.Expected():
		c.reader.arrived.Refuse(now, c.reader.arrived.Expected()+1)
		c.qp.wake(wheel.Now)
	}
	return true
}

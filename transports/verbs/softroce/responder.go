package softroce

import (
	"encoding/binary"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// responder is the receiving half of a connection.
type responder struct {
	receiver flow.Receiver
	recvPSN  roce.PSN // that of packet 0
	// completed counts messages; the oldest posted receive is for the next.
	completed uint32
	// head is the first packet of that message, where they land out of order.
	head flow.Seq
	// refusal is a NAK to send in place of the next ACK, or 0.
	refusal roce.Syndrome
	notify  bool
	trims   []trimNotice
	// scratch holds a selective acknowledgement, on connections that send them.
	scratch []byte
	exposed
}

type trimNotice struct {
	psn   roce.PSN
	stamp uint32
}

// receiveSend takes one packet of a SEND or a WRITE.
func (c *connection) receiveSend(now cc.Time, op roce.Opcode, p *packet) bool {
	at, payload, ok := c.cutPlacement(p.body)
	if !ok {
		return false
	}
	if p.Trimmed {
		if c.trimming && len(c.trims) < flow.MaxSpan {
			c.trims = append(c.trims, trimNotice{p.PSN, at.Stamp})
		}
		return c.trimming
	}
	var reth roce.RETH
	if op == roce.WriteFirst || op == roce.WriteOnly {
		if len(payload) < roce.RETHSize {
			return false
		}
		reth, payload = roce.ParseRETH(payload), payload[roce.RETHSize:]
	}
	last := op.Last() || op == roce.WriteLast || op == roce.WriteOnly
	seq, ok := extend(p.PSN, c.recvPSN, c.receiver.Expected())
	if !ok || len(payload) > c.mtu || !last && len(payload) != c.mtu || c.selective && !c.receiver.InSpan(seq) {
		return false
	}
	if p.marked() {
		c.receiver.Marked(now)
	}

	t := flow.Transmission{Prompt: p.AckReq, Stamp: at.Stamp}
	switch {
	case c.receiver.Has(seq):
		c.receiver.Duplicate(now, t)
		return true
	case !c.selective && seq > c.receiver.Expected():
		c.receiver.Refuse(now, seq)
		return true
	case op.IsWrite():
		return c.placeWrite(now, op, seq, t, reth, payload)
	case c.selective:
		return c.placeAnywhere(now, op, seq, t, at, payload)
	}
	return c.placeInOrder(now, op, seq, t, payload)
}

// note keeps what telemetry and reservations need of a packet of a message.
func (c *connection) note(now cc.Time, p *packet) {
	copy(c.telemetry, roce.Telemetry(p.raw))
	if c.reservation != nil {
		c.reservation.Arrived(now, &c.receiver, len(p.body))
	}
}

func (c *connection) placeInOrder(now cc.Time, op roce.Opcode, seq flow.Seq, t flow.Transmission, payload []byte) bool {
	if !c.qp.hasReceive(now, 0) {
		c.refusal = roce.RNR
		c.receiver.Silence()
		return true
	}
	r := c.qp.recvs.At(0)
	if op.First() != (r.filled == 0) {
		return false
	}
	if len(payload) > r.size()-r.filled {
		c.refuseTooLong()
		return true
	}
	r.place(r.filled, payload)
	c.accept(now, seq, t)
	if op.Last() {
		c.complete()
	}
	return true
}

func (c *connection) placeAnywhere(now cc.Time, op roce.Opcode, seq flow.Seq, t flow.Transmission, at roce.Placement, payload []byte) bool {
	recvs, next := &c.qp.recvs, seq == c.receiver.Expected()
	index, before := at.Message-c.completed, flow.Seq(at.Offset/uint32(c.mtu))
	first := seq - before
	switch {
	case at.Offset%uint32(c.mtu) != 0, op.First() != (before == 0), seq < c.head+flow.Seq(index)+before:
		return false
	case index == 0 && first != c.head, index != 0 && next:
		return false
	}
	// What cannot land is an error only once everything before it has.
	if !c.qp.hasReceive(now, index) {
		if next {
			c.refusal = roce.RNR
		}
		return true
	}
	r := recvs.At(int(index))
	if int64(at.Offset)+int64(len(payload)) > int64(r.size()) {
		if next {
			c.refuseTooLong()
		}
		return true
	}
	// Tying each offset to its packet number keeps pieces from overlapping, so
	// a message with all its bytes counted has no hole that shows old memory.
	offset := int(at.Offset)
	if r.filled > 0 && first != r.first || r.end != 0 && (op.Last() || seq >= r.end) ||
		op.Last() && offset+len(payload) < r.length {
		return false
	}
	r.first, r.length = first, max(r.length, offset+len(payload))
	r.place(offset, payload)
	if op.Last() {
		r.end = seq + 1
	}
	c.accept(now, seq, t)
	for recvs.Len() > 0 && recvs.At(0).end != 0 && recvs.At(0).filled == recvs.At(0).length {
		c.head = recvs.At(0).end
		c.complete()
	}
	return true
}

func (c *connection) accept(now cc.Time, seq flow.Seq, t flow.Transmission) {
	if seq == c.receiver.Expected() {
		c.refusal = 0
	}
	c.receiver.Accept(now, seq, t)
}

func (c *connection) complete() {
	c.completed++
	c.qp.finishRecv(verbs.Completion{Length: c.qp.recvs.At(0).filled})
}

func (c *connection) refuseTooLong() {
	c.refusal = roce.NAKInvalidRequest
	c.qp.finishRecv(verbs.Completion{Status: verbs.LocalLength})
	_ = c.qp.Abort() // it cannot fail
}

func (c *connection) responseDeadline() cc.Time {
	if c.refusal != 0 || c.notify || len(c.trims) > 0 {
		return wheel.Now
	}
	return c.receiver.Deadline()
}

// respond sends what the responder owes. An acknowledgement that is not yet due
// goes only if it is the last, or is ripe and can ride in the batch of the data
// just sent: making that a batch costs the kernel nearly as much as another send.
func (c *connection) respond(now cc.Time) {
	size := roce.BTHSize + roce.AETHSize + roce.ICRCSize
	if c.extended != 0 {
		size += roce.EchoSize + len(c.telemetry)
	}
	if c.refusal != 0 || now >= c.receiver.Deadline() || c.receiver.Owed() && c.qp.failed ||
		c.receiver.Ripe(now) && c.out.joins(c.route, c.route.peer.addr, size) {
		c.acknowledge(now)
	}
	for _, notice := range c.trims {
		headers := c.out.begin(c.header(roce.TrimNotice, notice.psn), 0)
		c.out.add(now, c.route, binary.BigEndian.AppendUint32(headers, notice.stamp), nil, 0, 0)
	}
	c.trims = c.trims[:0]
	if c.notify {
		c.notify = false
		headers := c.out.begin(c.header(roce.CNP, 0), 0)
		c.out.add(now, c.route, append(headers, make([]byte, roce.CNPSize)...), nil, 0, 0)
	}
}

func (c *connection) acknowledge(now cc.Time) {
	if c.selective && c.scratch == nil && c.receiver.Disordered() {
		c.scratch = make([]byte, min(flow.MaxSpan/8, c.mtu-roce.EchoSize-len(c.telemetry)))
	}
	ack := c.receiver.Report(now, c.scratch)
	syndrome, psn := c.refusal, c.recvPSN.Add(uint64(ack.Expected))
	c.refusal = 0
	switch {
	case syndrome == roce.NAKRemoteAccess:
		psn = c.refusedPSN
	case syndrome != 0:
	case ack.Gap && !c.selective:
		syndrome = roce.NAKSequence
	default:
		syndrome, psn = roce.ACK, c.recvPSN.Add(uint64(ack.Expected)-1)
	}
	headers := c.out.begin(c.header(roce.Acknowledge|c.extended, psn), len(ack.Selective))
	headers = roce.AETH{Syndrome: syndrome, MSN: c.completed}.Append(headers)
	if c.extended != 0 {
		headers = roce.Echo{Stamp: ack.Echo, Held: ack.Held, Marks: ack.Marks}.Append(headers)
		headers = append(headers, c.telemetry...)
	}
	c.out.add(now, c.route, headers, [][]byte{ack.Selective}, 0, len(ack.Selective))
}

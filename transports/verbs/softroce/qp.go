package softroce

import (
	"errors"
	"fmt"
	"math"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A queuePair holds the two work queues. Its service is in rc.go or ud.go.
type queuePair struct {
	device *Device
	cq     *completionQueue
	kind   verbs.QPType
	num    verbs.QPN
	limits verbs.Limits
	rc     *connection // once connected
	domain *domain
	failed bool
	// borrower, if set, takes the place of receives on UD.
	borrower func(cc.Time, verbs.Datagram)
	// demand, if set, is asked for missing receives on RC.
	demand func(now cc.Time, missing int)

	sends ring.Queue[sendRequest]
	recvs ring.Queue[recvRequest]
	// Slots are taken from posting until polling. unreported sends have finished
	// without a completion; the next one frees their slots.
	sendSlots, recvSlots, unreported int

	// An RC queue pair waits on the device's wheel, and a UD one in its list of posted.
	timer  wheel.Timer
	posted bool
}

type sendRequest struct {
	id       uint64
	pieces   [][]byte
	length   int
	signaled bool
	awaited  bool
	// copied says that pieces are the device's own; inline is kept for reuse.
	copied bool
	inline []byte

	// On RC the message is packets first to before end.
	first, end flow.Seq
	message    uint32
	remote     verbs.Remote

	route                *route
	remoteQP             verbs.QPN
	trimmable, telemetry bool
	path                 uint8
}

type recvRequest struct {
	id         uint64
	head, into []byte
	// filled counts the bytes placed. When they may come out of order, first is
	// the message's first packet, and end and length are set by its last.
	filled     int
	first, end flow.Seq
	length     int
}

func (r *recvRequest) size() int { return len(r.head) + len(r.into) }

// place copies a payload to its offset in the message, where it must fit.
func (r *recvRequest) place(offset int, payload []byte) {
	r.filled += len(payload)
	if offset < len(r.head) {
		payload, offset = payload[copy(r.head[offset:], payload):], len(r.head)
	}
	memcopy.Cold(r.into[offset-len(r.head):], payload)
}

func (qp *queuePair) Num() verbs.QPN       { return qp.num }
func (qp *queuePair) Limits() verbs.Limits { return qp.limits }

func (qp *queuePair) PostSend(requests []verbs.Send) (int, error) {
	for i := range requests {
		if err := qp.postSend(&requests[i]); err != nil {
			return i, err
		}
	}
	return len(requests), nil
}

func (qp *queuePair) postSend(wr *verbs.Send) error {
	length := 0
	for _, sge := range wr.Gather {
		length += len(sge.Data)
	}
	to, _ := wr.Route.(*route)
	switch {
	case qp.kind == verbs.RC && qp.rc == nil && !qp.failed:
		return errors.New("softroce: connect the queue pair before sending")
	case qp.kind == verbs.UD && to == nil:
		return errors.New("softroce: a UD send needs a route from this device")
	case len(wr.Gather) > qp.limits.SendSGEs:
		return fmt.Errorf("softroce: a gather list of %d exceeds the queue pair's %d", len(wr.Gather), qp.limits.SendSGEs)
	case wr.Inline && length > qp.limits.Inline:
		return fmt.Errorf("softroce: an inline send of %d bytes exceeds the queue pair's %d", length, qp.limits.Inline)
	case length > math.MaxInt32:
		return errors.New("softroce: a message must be under 2 GiB")
	case qp.sendSlots == qp.limits.SendDepth:
		return verbs.ErrQueueFull
	case qp.kind == verbs.UD && wr.Op != verbs.OpSend:
		return errors.New("softroce: a READ or a WRITE needs an RC queue pair")
	case qp.rc != nil && (wr.Op != verbs.OpSend || qp.rc.op != verbs.OpSend):
		if err := qp.rc.admit(wr); err != nil {
			return err
		}
	}
	qp.sendSlots++
	s := qp.sends.Extend()
	s.id, s.length, s.signaled, s.copied = wr.ID, length, wr.Signaled, wr.Inline
	s.awaited, s.route, s.remoteQP, s.trimmable = wr.Awaited, to, wr.RemoteQP, wr.Trimmable
	s.telemetry, s.path, s.remote = wr.Telemetry, wr.Path, wr.Remote
	for _, sge := range wr.Gather {
		s.pieces = append(s.pieces, sge.Data)
	}
	if wr.Inline {
		s.inline = s.join(s.inline[:0])
	}
	if qp.failed {
		qp.finishSend(verbs.Flushed)
		return nil
	}
	if qp.rc != nil {
		qp.rc.number(s)
	}
	qp.wake(wheel.Now)
	return nil
}

// join moves the request's bytes to the end of buf, and returns that.
func (s *sendRequest) join(buf []byte) []byte {
	buf = (&Batch{Pieces: s.pieces}).Join(buf)
	clear(s.pieces)
	s.pieces, s.copied = append(s.pieces[:0], buf), true
	return buf
}

func (qp *queuePair) PostRecv(requests []verbs.Recv) (int, error) {
	for i, wr := range requests {
		if qp.recvSlots == qp.limits.RecvDepth {
			return i, verbs.ErrQueueFull
		}
		qp.recvSlots++
		qp.recvs.Push(recvRequest{id: wr.ID, head: wr.Head.Data, into: wr.Into.Data})
		if qp.failed {
			qp.finishRecv(verbs.Completion{Status: verbs.Flushed})
		}
	}
	return len(requests), nil
}

func (qp *queuePair) Detach(id uint64) {
	for i := range qp.sends.Len() {
		if s := qp.sends.At(i); s.id == id && !s.copied {
			s.join(make([]byte, 0, s.length))
		}
	}
	for i := range qp.recvs.Len() {
		if r := qp.recvs.At(i); r.id == id {
			r.into = make([]byte, len(r.into))
		}
	}
}

func (qp *queuePair) OnDemand(f func(cc.Time, int)) { qp.demand = f }

// hasReceive reports whether there is a receive for the message that is index after the next.
func (qp *queuePair) hasReceive(now cc.Time, index uint32) bool {
	if int64(index) >= int64(qp.recvs.Len()) && qp.demand != nil && int64(index) < int64(qp.limits.RecvDepth) {
		qp.demand(now, int(index)+1-qp.recvs.Len())
	}
	return int64(index) < int64(qp.recvs.Len())
}

func (qp *queuePair) Progress() uint64 {
	if qp.rc == nil {
		return 0
	}
	return uint64(qp.rc.receiver.Expected() + qp.rc.sender.Oldest())
}

func (qp *queuePair) Fill(id uint64, filler []byte) {
	for i := range qp.sends.Len() {
		if s := qp.sends.At(i); s.id == id && !s.copied {
			clear(s.pieces)
			s.pieces, s.copied = append(s.pieces[:0], filler[:s.length]), true
		}
	}
}

// finishSend ends the oldest send.
func (qp *queuePair) finishSend(status verbs.Status) {
	s := qp.sends.At(0)
	qp.unreported++
	if s.signaled || status != verbs.Success {
		qp.cq.entries.Push(completion{verbs.Completion{ID: s.id, QP: qp.num, Status: status}, &qp.sendSlots, qp.unreported})
		qp.unreported = 0
	}
	clear(s.pieces)
	s.pieces = s.pieces[:0]
	qp.sends.Skip()
}

// finishRecv ends the oldest receive.
func (qp *queuePair) finishRecv(c verbs.Completion) {
	c.ID, c.QP, c.Received = qp.recvs.Pop().id, qp.num, c.Status == verbs.Success
	qp.cq.entries.Push(completion{c, &qp.recvSlots, 1})
}

// stop ends the queue pair's traffic, except that the next Flush acknowledges
// what has arrived: the peer must not take a completed message for lost.
func (qp *queuePair) stop() {
	qp.failed = true
	qp.wake(wheel.Now)
}

func (qp *queuePair) Abort() error {
	qp.stop()
	for qp.sends.Len() > 0 {
		qp.finishSend(verbs.Flushed)
	}
	for qp.recvs.Len() > 0 {
		qp.finishRecv(verbs.Completion{Status: verbs.Flushed})
	}
	return nil
}

func (qp *queuePair) Stats() cc.Stats {
	if qp.rc == nil {
		return cc.Stats{}
	}
	stats := qp.rc.sender.Stats()
	stats.Duplicates = qp.rc.receiver.Duplicates()
	return stats
}

func (qp *queuePair) Close() error {
	if qp.device.qps.Get(qp.num) == qp {
		qp.device.qps.Take(qp.num)
	}
	qp.stop()
	qp.sends, qp.recvs = ring.Queue[sendRequest]{}, ring.Queue[recvRequest]{}
	return nil
}

// hears reports whether packets from this address are for the queue pair.
// Hardware sends from a port of its own choice, and so does a flow with several paths.
func (qp *queuePair) hears(from netip.AddrPort) bool {
	if qp.failed || qp.rc == nil {
		return !qp.failed && qp.kind == verbs.UD
	}
	peer := qp.rc.route.peer.addr
	return from.Addr() == peer.Addr() && (from.Port() == peer.Port() || !qp.rc.softPeer || qp.rc.multipath)
}

// wake has the queue pair flushed at the given time, or sooner.
func (qp *queuePair) wake(at cc.Time) {
	switch d := qp.device; {
	case qp.kind == verbs.RC:
		d.timers.Wake(&qp.timer, at)
	case !qp.posted:
		qp.posted = true
		d.posted.Push(qp)
	}
}

// Flush sends what is due and returns the next deadline.
func (qp *queuePair) Flush(now cc.Time) cc.Time {
	if qp.rc == nil {
		return cc.Never
	}
	return qp.rc.flush(now)
}

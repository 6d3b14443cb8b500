package verbstest

import (
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const psnMask = 1<<24 - 1

type fakeQP struct {
	device *FakeDevice
	num    verbs.QPN
	kind   verbs.QPType
	cq     *fakeCQ
	domain *fakeDomain
	limits verbs.Limits
	conn   verbs.Connection // its PSNs are those of the next packet each way

	sendQueue, recvQueue workQueue
	recvs                *receives // its own, or those of srq
	srq                  *fakeSRQ
	sends                ring.Queue[pendingSend]
	sent                 int // how many of sends have left, and await completion

	// The state of the first send that has not left.
	timeouts, naks int
	retryAt        cc.Time
	waiting        bool // for retryAt

	connected, failed, closed bool
}

type pendingSend struct {
	id       uint64
	signaled bool
	gather   []verbs.SGE // empty if the message is inline
	inline   []byte
	length   int
	checksum uint32 // of gather when it was posted
	route    *fakeRoute
	remoteQP verbs.QPN
	op       verbs.Op
	remote   verbs.Remote
}

// NewQP implements verbs.Device.
func (d *FakeDevice) NewQP(config verbs.QPConfig) (verbs.QP, error) {
	defer d.command(OpNewQP)()
	if err := d.admit(OpNewQP, d.closed); err != nil {
		return nil, err
	}
	cq, ok := config.CQ.(*fakeCQ)
	if !ok || cq.device != d || cq.closed {
		return nil, d.misuse("NewQP needs an open completion queue of this device")
	}
	if config.Type != verbs.RC && config.Type != verbs.UD {
		return nil, d.misuse("queue pair type %d is neither RC nor UD", config.Type)
	}
	limits := config.Limits
	if depth := max(limits.SendDepth, limits.RecvDepth); depth > d.config.MaxQueueDepth {
		return nil, fmt.Errorf("%s: a work queue holds at most %d requests, not %d", d.info.Name, d.config.MaxQueueDepth, depth)
	}
	limits.SendSGEs = min(max(limits.SendSGEs, 1), d.config.SendSGEs)
	limits.Inline = min(limits.Inline, d.config.Inline)
	srq, _ := config.SRQ.(*fakeSRQ)
	recvs := &receives{cq: cq, depth: limits.RecvDepth}
	if config.SRQ != nil {
		if srq == nil || srq.device != d || srq.closed || config.Type != verbs.RC {
			return nil, d.misuse("only an RC queue pair can share a receive queue, and an open one of this device")
		}
		recvs, limits.RecvDepth = &srq.receives, 0
	}
	d.fabric.lastQP++
	qp := &fakeQP{device: d, num: d.fabric.lastQP, kind: config.Type, cq: cq, limits: limits, recvs: recvs, srq: srq}
	qp.sendQueue.used, qp.recvQueue.used = new(int), &recvs.used
	qp.domain, _ = config.Domain.(*fakeDomain)
	d.qps = append(d.qps, qp)
	return qp, nil
}

func (qp *fakeQP) Num() verbs.QPN       { return qp.num }
func (qp *fakeQP) Limits() verbs.Limits { return qp.limits }
func (qp *fakeQP) Stats() cc.Stats      { return cc.Stats{} }
func (qp *fakeQP) Detach(uint64)        {}

func (qp *fakeQP) Connect(c verbs.Connection) error {
	d := qp.device
	defer d.command(OpConnect)()
	if err := d.admit(OpConnect, qp.closed); err != nil {
		return err
	}
	switch {
	case qp.kind != verbs.RC || qp.connected:
		return d.misuse("Connect needs an RC queue pair that is not connected")
	case qp.failed:
		return fmt.Errorf("%s: connect: %v", d.info.Name, verbs.Flushed)
	case c.MTU < 256 || c.MTU > d.info.MTU || bits.OnesCount(uint(c.MTU)) != 1:
		return d.misuse("MTU %d is not a power of two from 256 to the port's %d", c.MTU, d.info.MTU)
	case c.SendPSN|c.RecvPSN|uint32(c.RemoteQP) > psnMask:
		return d.misuse("PSNs and queue pair numbers have 24 bits")
	case min(c.Retries, c.RNRRetries) < 0 || max(c.Retries, c.RNRRetries) > verbs.Forever:
		return d.misuse("retry counts %d and %d are not 0 to 7", c.Retries, c.RNRRetries)
	}
	if err := d.checkPath(c.Remote, c.Class); err != nil {
		return err
	}
	c.Timeout = max(c.Timeout, c.Outage/verbs.Forever)
	qp.conn, qp.connected = c, true
	return nil
}

func (qp *fakeQP) PostSend(sends []verbs.Send) (int, error) {
	d := qp.device
	d.enter()
	defer d.leave()
	if err := d.admit(OpPostSend, qp.closed); err != nil {
		return 0, err
	}
	d.counters.Posts++
	for i := range sends {
		if err := qp.postSend(&sends[i]); err != nil {
			return i, err
		}
	}
	return len(sends), nil
}

func (qp *fakeQP) postSend(s *verbs.Send) error {
	d := qp.device
	length := 0
	for _, sge := range s.Gather {
		if len(sge.Data) == 0 {
			return d.misuse("send %d has an empty SGE", s.ID)
		}
		length += len(sge.Data)
	}
	route, _ := s.Route.(*fakeRoute)
	switch {
	case qp.kind == verbs.RC && !qp.connected && !qp.failed:
		return d.misuse("send %d was posted before Connect", s.ID)
	case qp.kind == verbs.UD && (route == nil || route.device != d):
		return d.misuse("datagram %d needs a route of this device", s.ID)
	case len(s.Gather) > qp.limits.SendSGEs:
		return d.misuse("send %d has %d SGEs, and the limit is %d", s.ID, len(s.Gather), qp.limits.SendSGEs)
	case qp.domain != nil || s.Op != verbs.OpSend && (qp.kind != verbs.RC || len(s.Gather) != 1 || s.Inline):
		return d.misuse("request %d is on a queue pair with a domain, or is a READ or a WRITE without one SGE on RC", s.ID)
	case s.Inline && length > qp.limits.Inline:
		return d.misuse("send %d has %d bytes inline, and the limit is %d", s.ID, length, qp.limits.Inline)
	case *qp.sendQueue.used >= qp.limits.SendDepth:
		d.counters.QueueFull++
		return verbs.ErrQueueFull
	}

	*qp.sendQueue.used++
	p := qp.sends.Extend()
	*p = pendingSend{
		id: s.ID, signaled: s.Signaled, length: length, route: route, remoteQP: s.RemoteQP, op: s.Op, remote: s.Remote,
		gather: p.gather[:0], inline: p.inline[:0],
	}
	if s.Inline {
		for _, sge := range s.Gather {
			p.inline = append(p.inline, sge.Data...)
		}
	} else {
		p.gather = append(p.gather, s.Gather...)
		p.checksum = checksum(p.gather)
	}
	// A packet that follows a lost one draws a NAK, which does not wait for the timer.
	if qp.timeouts > 0 && d.reach(qp.conn.Remote, qp.conn.RemoteQP) != nil {
		qp.waiting = false
	}
	if qp.failed {
		qp.fail()
	}
	return nil
}

func checksum(gather []verbs.SGE) (sum uint32) {
	for _, sge := range gather {
		sum = crc32.Update(sum, crc32.IEEETable, sge.Data)
	}
	return sum
}

func (qp *fakeQP) PostRecv(recvs []verbs.Recv) (int, error) {
	d := qp.device
	d.enter()
	defer d.leave()
	if err := d.admit(OpPostRecv, qp.closed); err != nil {
		return 0, err
	}
	if qp.srq != nil {
		return 0, d.misuse("a receive was posted to a queue pair that shares a queue")
	}
	n, err := qp.recvs.post(recvs)
	if qp.failed {
		qp.fail()
	}
	return n, err
}

func (qp *fakeQP) Abort() error {
	d := qp.device
	defer d.command(OpAbort)()
	if err := d.admit(OpAbort, qp.closed); err != nil {
		return err
	}
	qp.fail()
	return nil
}

// Restart is as in package ibverbs.
func (qp *fakeQP) Restart() error {
	d := qp.device
	d.enter()
	defer d.leave()
	if !qp.failed || qp.closed || qp.sendQueue.done.Len()+qp.recvQueue.done.Len() > 0 {
		return d.misuse("only a failed queue pair whose completions have all been polled can restart")
	}
	*qp.sendQueue.used, qp.sendQueue.silent = 0, 0
	qp.failed, qp.connected, qp.waiting, qp.timeouts, qp.naks = false, false, false, 0, 0
	return nil
}

// fail enters the error state, and flushes every pending request.
func (qp *fakeQP) fail() {
	qp.failed, qp.sent = true, 0
	for qp.sends.Len() > 0 {
		qp.finishSend(verbs.Flushed)
	}
	for qp.srq == nil && qp.recvs.Len() > 0 {
		qp.cq.pushFailure(&qp.recvQueue, qp.num, qp.recvs.Pop().ID, verbs.Flushed)
	}
}

// finishSend ends the oldest pending send.
func (qp *fakeQP) finishSend(status verbs.Status) {
	s := qp.sends.At(0)
	switch {
	case status != verbs.Success:
		qp.cq.pushFailure(&qp.sendQueue, qp.num, s.id, status)
	case s.signaled:
		qp.cq.push(&qp.sendQueue, verbs.Completion{ID: s.id, QP: qp.num})
	default:
		qp.sendQueue.silent++
	}
	clear(s.gather)
	qp.sends.Skip()
}

func (qp *fakeQP) Close() error {
	d := qp.device
	defer d.command(OpClose)()
	if qp.closed {
		return nil
	}
	qp.closed = true
	qp.cq.forget(&qp.sendQueue)
	if n := qp.recvQueue.done.Len(); n > 0 && qp.srq != nil {
		_ = d.misuse("queue pair %d took %d shared receives with it, whose completions were not polled", qp.num, n)
	}
	qp.recvs.cq.forget(&qp.recvQueue)
	d.qps = remove(d.qps, qp)
	return d.count(OpClose)
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// rnrTimer is the code for a wait of 0.16 ms after a receiver-not-ready NAK.
	rnrTimer = 8
	// drainWait bounds the wait for an event that Soft-RoCE in Linux 6.1 never raises.
	drainWait = 10 * time.Millisecond
)

type qp struct {
	device *device
	// control is held during each command, and so keeps Close apart from those of the
	// polling goroutine.
	control sync.Mutex
	c       *cQP // nil once closed
	cq      *cq
	srq     *srq
	// drained is told when a queue pair with an srq has completed its last receive.
	drained chan struct{}
	num     verbs.QPN
	// serial names the queue pair in its work requests. Unlike num it is not
	// soon used again, so completions that outlive it are known as such.
	serial     uint32
	kind       verbs.QPType
	limits     verbs.Limits
	maxMessage int

	sends, recvs    workQueue
	canSend, failed atomic.Bool
	attachments     []attachment
}

func (d *device) NewQP(config verbs.QPConfig) (verbs.QP, error) {
	if d.context == nil {
		return nil, errClosed
	}
	qp, err := d.newQP(config)
	if err != nil {
		return nil, d.wrap("create a queue pair", err)
	}
	if err := qp.start(config.Domain != nil); err != nil {
		return nil, errors.Join(d.wrap("start a queue pair", err), qp.Close())
	}
	return qp, nil
}

func (d *device) newQP(config verbs.QPConfig) (*qp, error) {
	cq, ok := config.CQ.(*cq)
	if !ok || cq.device != d || cq.c == 0 {
		return nil, errors.New("it needs an open completion queue of the same device")
	}
	attr := cQPInitAttr{sendCQ: cq.c, recvCQ: cq.c}
	srq, _ := config.SRQ.(*srq)
	if config.SRQ != nil {
		if srq == nil || srq.device != d || srq.c == 0 || config.Type != verbs.RC {
			return nil, errors.New("only an RC queue pair can share a receive queue, and an open one of the same device")
		}
		attr.srq, attr.recvCQ = srq.c, srq.cq.c
	}
	var maxMessage int
	switch config.Type {
	case verbs.RC:
		attr.qpType, maxMessage = qpTypeRC, int(d.portAttr.maxMessage)
	case verbs.UD:
		attr.qpType, maxMessage = qpTypeUD, d.info.MTU
	default:
		return nil, fmt.Errorf("type %d is neither RC nor UD", config.Type)
	}
	limits := config.Limits
	limits.SendDepth, limits.RecvDepth = max(limits.SendDepth, 1), max(limits.RecvDepth, 1)
	if depth := max(limits.SendDepth, limits.RecvDepth); depth > int(d.attr.maxQPWR) {
		return nil, fmt.Errorf("a depth of %d is over the device's limit of %d", depth, d.attr.maxQPWR)
	}
	attr.cap = cQPCap{
		sendWRs:  uint32(limits.SendDepth),
		recvWRs:  uint32(limits.RecvDepth),
		sendSGEs: uint32(min(max(limits.SendSGEs, 1), int(d.attr.maxSGE))),
		recvSGEs: 1,
		inline:   uint32(min(max(limits.Inline, 0), d.info.MTU)),
	}
	if srq != nil {
		attr.cap.recvWRs, attr.cap.recvSGEs, limits.RecvDepth = 0, 0, 0
	}
	pd := d.pd
	if config.Domain != nil {
		own, ok := config.Domain.(*domain)
		if !ok || own.device != d || own.pd == 0 {
			return nil, errors.New("it needs an open domain of the same device")
		}
		pd = own.pd
	}
	c, granted, err := d.createWithin(pd, attr)
	if err != nil {
		return nil, blameMemlock(err)
	}
	// Deeper queues are not passed on: the user has sized the CQ for these.
	limits.SendSGEs, limits.Inline = min(int(granted.sendSGEs), batchSGEs), int(granted.inline)

	d.mu.Lock()
	defer d.mu.Unlock()
	qp := &qp{
		device: d, c: c, cq: cq, srq: srq, num: verbs.QPN(c.num), serial: d.nextSerial(),
		kind: config.Type, limits: limits, maxMessage: maxMessage,
	}
	qp.sends = newWorkQueue(qp.serial, 0, limits.SendDepth)
	qp.recvs = newWorkQueue(qp.serial, idRecv, limits.RecvDepth)
	d.qps[qp.serial] = qp
	cq.users.Add(1)
	if srq != nil {
		qp.drained = make(chan struct{}, 1)
		srq.users++
	}
	return qp, nil
}

// nextSerial is to be called under mu. It is never 0.
func (d *device) nextSerial() uint32 {
	for {
		d.lastSerial = d.lastSerial%math.MaxInt32 + 1
		if d.qps[d.lastSerial] == nil && d.srqs[d.lastSerial] == nil {
			return d.lastSerial
		}
	}
}

// createWithin lowers its wishes until the device takes them. No query tells
// the inline limit, and the SGE limit varies with the type of queue pair. Both
// compete for room in a work queue entry, so the larger claim gives way. Drivers
// refuse with EINVAL or ENOMEM, and bnxt_re with no errno at all.
func (d *device) createWithin(pd handle, wish cQPInitAttr) (*cQP, cQPCap, error) {
	const sgeSize, inlineStep = 16, 32
	for {
		attr := wish
		c, err := create(d.lib, func() *cQP { return d.lib.createQP(pd, &attr) })
		switch limits := &wish.cap; {
		case !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOMEM) && !errors.Is(err, noErrno):
			return c, attr.cap, err
		case limits.sendSGEs > 1 && limits.sendSGEs*sgeSize > limits.inline:
			limits.sendSGEs -= (limits.sendSGEs + 3) / 4
		case limits.inline > 0:
			limits.inline = (limits.inline - max(limits.inline/8, 1)) / inlineStep * inlineStep
		default:
			return nil, cQPCap{}, err
		}
	}
}

// start takes a new queue pair as far as it can go without a peer.
func (qp *qp) start(serves bool) error {
	const common = attrPKeyIndex | attrPort
	attr := cQPAttr{state: stateInit, port: uint8(qp.device.port.Number), pkeyIndex: qp.device.pkeyIndex, qkey: verbs.QKey}
	if serves {
		attr.access = accessRemoteRead | accessRemoteWrite
	}
	if qp.kind == verbs.RC {
		return qp.modify(attr, common|attrAccessFlags)
	}
	if err := qp.modify(attr, common|attrQKey); err != nil {
		return err
	}
	if err := qp.modify(cQPAttr{state: stateRTR}, 0); err != nil {
		return err
	}
	qp.canSend.Store(true)
	return qp.modify(cQPAttr{state: stateRTS}, attrSendPSN)
}

// Restart makes a queue pair that has failed as new, under the same number. It is for the polling
// goroutine, which must poll the last completions before it posts again.
func (qp *qp) Restart() error {
	err := qp.modify(cQPAttr{state: stateReset}, 0)
	if err == nil {
		qp.sends.freed, qp.recvs.freed = qp.sends.posted, qp.recvs.posted
		qp.failed.Store(false)
		qp.canSend.Store(false)
		select {
		case <-qp.drained: // it was for the last failure
		default:
		}
		err = qp.start(false)
	}
	return qp.device.wrap("restart a queue pair", err)
}

func (qp *qp) modify(attr cQPAttr, mask int32) error {
	qp.control.Lock()
	defer qp.control.Unlock()
	if qp.c == nil {
		return errClosed
	}
	return check(qp.device.lib.modifyQP(qp.c, &attr, attrState|mask))
}

func (qp *qp) Num() verbs.QPN       { return qp.num }
func (qp *qp) Limits() verbs.Limits { return qp.limits }
func (qp *qp) Stats() cc.Stats      { return cc.Stats{} }
func (qp *qp) Detach(uint64)        {}

func (qp *qp) Connect(c verbs.Connection) error {
	d := qp.device
	return d.wrap(fmt.Sprintf("connect to %v", c.Remote.GID), d.blamePath(c.Remote, qp.connect(c)))
}

func (qp *qp) connect(c verbs.Connection) error {
	d := qp.device
	switch {
	case qp.kind != verbs.RC || qp.canSend.Load() || qp.failed.Load():
		return errors.New("only a new RC queue pair can be connected")
	case c.MTU < 256 || c.MTU > d.info.MTU || bits.OnesCount(uint(c.MTU)) != 1:
		return fmt.Errorf("MTU %d is not a power of two from 256 to the port's %d", c.MTU, d.info.MTU)
	case (c.SendPSN|c.RecvPSN|uint32(c.RemoteQP))>>24 != 0:
		return errors.New("a PSN or the queue pair number has over 24 bits")
	case min(c.Retries, c.RNRRetries) < 0 || max(c.Retries, c.RNRRetries) > verbs.Forever:
		return fmt.Errorf("retry counts %d and %d are not 0 to 7", c.Retries, c.RNRRetries)
	}
	path, err := d.pathTo(c.Remote, c.Class)
	if err != nil {
		return err
	}
	reads := uint8(max(min(c.Reads, d.MaxReads()), 1))
	ready := cQPAttr{
		state:           stateRTR,
		path:            path,
		pathMTU:         uint32(bits.TrailingZeros(uint(c.MTU / 128))),
		destQP:          uint32(c.RemoteQP),
		recvPSN:         c.RecvPSN,
		maxDestRdAtomic: reads,
		minRNRTimer:     rnrTimer,
	}
	err = resolving(func() error {
		return qp.modify(ready, attrPath|attrPathMTU|attrDestQP|attrRecvPSN|attrMaxDestRdAtomic|attrMinRNRTimer)
	})
	if err != nil {
		return err
	}
	if !d.info.Emulated { // Soft-RoCE does retry for ever
		c.Timeout = max(c.Timeout, c.Outage/verbs.Forever)
	}
	err = qp.modify(cQPAttr{
		state:       stateRTS,
		sendPSN:     c.SendPSN,
		timeout:     timeoutCode(c.Timeout),
		retries:     uint8(c.Retries),
		rnrRetries:  uint8(c.RNRRetries),
		maxRdAtomic: reads,
	}, attrSendPSN|attrTimeout|attrRetries|attrRNRRetries|attrMaxRdAtomic)
	qp.canSend.Store(err == nil)
	return err
}

// timeoutCode returns the least n for which 4.096 µs × 2ⁿ covers the timeout.
// It is never 0, which would turn the timer off.
func timeoutCode(timeout time.Duration) uint8 {
	code := uint8(1)
	for code < 31 && 4096*time.Nanosecond<<code < timeout {
		code++
	}
	return code
}

func (qp *qp) Abort() error {
	err := qp.flush()
	if err == nil && qp.srq != nil {
		select {
		case <-qp.drained:
		case <-time.After(drainWait):
		}
	}
	return err
}

// flush enters the error state. It is also how requests posted in that state get flushed.
// A NIC does that by itself; Soft-RoCE looks at its queues only on entering the state
// (rxe_qp_error), and posting a receive never reaches its kernel side.
func (qp *qp) flush() error {
	qp.failed.Store(true)
	qp.canSend.Store(true)
	return qp.device.wrap("abort a queue pair", qp.modify(cQPAttr{state: stateError}, 0))
}

// noteFailure follows the device into the error state, and flushes what was
// posted since it went there.
func (qp *qp) noteFailure() {
	if qp.failed.Swap(true) || !qp.device.info.Emulated {
		return
	}
	if err := qp.flush(); err != nil && !errors.Is(err, errClosed) {
		qp.device.events.Push(verbs.Event{Kind: verbs.DeviceFailed, Cause: err.Error()})
	}
}

func (qp *qp) Close() error {
	qp.control.Lock()
	defer qp.control.Unlock()
	if qp.c == nil {
		return nil
	}
	d, c, err := qp.device, qp.c, qp.detach()
	d.mu.Lock()
	qp.c = nil
	delete(d.qps, qp.serial)
	if qp.srq != nil {
		qp.srq.users--
	}
	d.mu.Unlock()
	qp.cq.users.Add(-1)
	return d.wrap("destroy a queue pair", errors.Join(err, check(d.lib.destroyQP(c))))
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ebitengine/purego"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

type cq struct {
	device *device
	c      handle       // 0 once closed
	users  atomic.Int32 // queue pairs and shared receive queues
	armed  bool         // and its notification has not been read
}

// lastVector spreads the process's queues over the interrupts, and so over the cores.
var lastVector atomic.Uint32

const solicitedOnly = 0

func (d *device) NewCQ(depth int) (verbs.CQ, error) {
	const action = "create a completion queue"
	if d.context == nil {
		return nil, errClosed
	}
	if depth < 1 || depth > d.info.MaxCQDepth {
		return nil, d.wrap(action, fmt.Errorf("depth %d is not 1 to %d", depth, d.info.MaxCQDepth))
	}
	vector := int32(lastVector.Add(1) % uint32(max(d.context.vectors, 1)))
	c, err := create(d.lib, func() handle { return d.lib.createCQ(d.context, int32(depth), 0, d.channel, vector) })
	if err != nil {
		return nil, d.wrap(action, blameMemlock(err))
	}
	// The device may have been armed already, and that covers every queue. The scratch
	// memory is the polling goroutine's.
	cq := &cq{device: d, c: c, armed: true}
	result, _, _ := purego.SyscallN(d.context.reqNotifyCQ, uintptr(c), solicitedOnly)
	if err := check(int32(result)); err != nil {
		return nil, errors.Join(d.wrap("arm a completion queue", err), cq.Close())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cqs[c] = cq
	return cq, nil
}

func (cq *cq) arm() error {
	if cq.armed {
		return nil
	}
	d := cq.device
	err := check(d.call(d.context.reqNotifyCQ, uintptr(cq.c), solicitedOnly, 0))
	cq.armed = err == nil
	return d.wrap("arm a completion queue", err)
}

func (cq *cq) Poll(out []verbs.Completion) (int, error) {
	if cq.c == 0 {
		return 0, errClosed
	}
	d := cq.device
	var last uint32 // the serial of the last completion, and likely of the next
	var qp *qp
	var srq *srq
	n := 0
	for n < len(out) {
		batch := d.scratch.completions[:min(len(out)-n, batchSize)]
		count := int(d.call(d.context.pollCQ, uintptr(cq.c), uintptr(len(batch)), address(&batch[0])))
		if count < 0 {
			return n, fmt.Errorf("%s: polling a completion queue failed with code %d: see the kernel's log", d.port.Device, count)
		}
		for i := range batch[:count] {
			wc := &batch[i]
			if serial := uint32(wc.id >> idSerialShift); serial != last {
				d.mu.Lock()
				last, qp, srq = serial, d.qps[serial], d.srqs[serial]
				d.mu.Unlock()
			}
			switch {
			case qp != nil:
				out[n] = qp.complete(wc)
			case srq != nil:
				out[n] = srq.complete(wc)
			default:
				continue // it has been closed
			}
			n++
		}
		if count < len(batch) {
			break
		}
	}
	return n, nil
}

func (qp *qp) complete(wc *cWC) verbs.Completion {
	c := verbs.Completion{QP: qp.num, Status: verbs.Status(wc.status), Received: wc.id&idRecv != 0}
	queue := &qp.sends
	if c.Received {
		queue = &qp.recvs
	}
	restarted := queue.isFree(wc.id)
	c.ID = queue.complete(wc.id)
	switch {
	case c.Status != verbs.Success:
		c.Vendor = wc.vendor
		if !restarted && (qp.kind == verbs.RC || c.Status == verbs.Flushed) {
			qp.noteFailure()
		}
	case c.Received:
		c.Length = int(wc.length)
		if qp.kind == verbs.UD {
			c.SourceQP = verbs.QPN(wc.sourceQP)
		}
	}
	return c
}

func (cq *cq) Close() error {
	if cq.c == 0 {
		return nil
	}
	if cq.users.Load() > 0 {
		return errors.New("a completion queue is in use: close its queue pairs first")
	}
	d, c := cq.device, cq.c
	cq.c = 0
	d.mu.Lock()
	delete(d.cqs, c)
	d.mu.Unlock()
	return d.wrap("destroy a completion queue", check(d.lib.destroyCQ(c)))
}

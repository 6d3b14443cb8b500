//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

type cq struct {
	device *device
	c      handle // 0 once closed
	users  int    // queue pairs
	armed  bool   // and its notification has not been read
}

func (d *device) NewCQ(depth int) (verbs.CQ, error) {
	const action = "create a completion queue"
	if d.context == nil {
		return nil, errClosed
	}
	if depth < 1 || depth > d.info.MaxCQDepth {
		return nil, d.wrap(action, fmt.Errorf("depth %d is not 1 to %d", depth, d.info.MaxCQDepth))
	}
	c, err := create(d.lib, func() handle { return d.lib.createCQ(d.context, int32(depth), 0, d.channel, 0) })
	if err != nil {
		return nil, d.wrap(action, blameMemlock(err))
	}
	cq := &cq{device: d, c: c}
	d.cqs[c] = cq
	// The device may have been armed already, and that covers every queue.
	if err := cq.arm(); err != nil {
		return nil, errors.Join(err, cq.Close())
	}
	return cq, nil
}

func (cq *cq) arm() error {
	if cq.armed {
		return nil
	}
	d := cq.device
	const solicitedOnly = 0
	err := check(d.call(d.context.reqNotifyCQ, uintptr(cq.c), solicitedOnly, 0))
	cq.armed = err == nil
	return d.wrap("arm a completion queue", err)
}

func (cq *cq) Poll(out []verbs.Completion) (int, error) {
	if cq.c == 0 {
		return 0, errClosed
	}
	d := cq.device
	var qp *qp // of the last completion, and likely of the next
	n := 0
	for n < len(out) {
		batch := d.scratch.completions[:min(len(out)-n, batchSize)]
		count := int(d.call(d.context.pollCQ, uintptr(cq.c), uintptr(len(batch)), address(&batch[0])))
		if count < 0 {
			return n, fmt.Errorf("%s: polling a completion queue failed with code %d: see the kernel's log", d.port.Device, count)
		}
		for i := range batch[:count] {
			wc := &batch[i]
			if serial := uint32(wc.id >> idSerialShift); qp == nil || qp.serial != serial {
				qp = d.qps[serial]
				if qp == nil {
					continue // it has been closed
				}
			}
			out[n] = qp.complete(wc)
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
	if c.Received {
		c.ID = qp.recvs.complete(wc.id)
	} else {
		c.ID = qp.sends.complete(wc.id)
	}
	switch {
	case c.Status != verbs.Success:
		c.Vendor = wc.vendor
		if qp.kind == verbs.RC || c.Status == verbs.Flushed {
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
	if cq.users > 0 {
		return errors.New("a completion queue is in use: close its queue pairs first")
	}
	d, c := cq.device, cq.c
	cq.c = 0
	delete(d.cqs, c)
	return d.wrap("destroy a completion queue", check(d.lib.destroyCQ(c)))
}

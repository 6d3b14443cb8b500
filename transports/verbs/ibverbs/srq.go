//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// An srq is a shared receive queue. Its receives complete in any order, so each has a
// slot for the user's ID, whose number is the low half of the device's.
type srq struct {
	device *device
	c      handle // 0 once closed
	cq     *cq
	serial uint32
	users  int // queue pairs, under the device's mu

	ids  []uint64
	free []uint32
}

func (d *device) NewSRQ(completions verbs.CQ, depth int) (verbs.SRQ, error) {
	const action = "create a shared receive queue"
	cq, ok := completions.(*cq)
	switch {
	case d.context == nil:
		return nil, errClosed
	case !ok || cq.device != d || cq.c == 0 || depth < 1:
		return nil, d.wrap(action, errors.New("it needs a depth, and an open completion queue of the same device"))
	case depth >= int(d.attr.maxSRQWR):
		return nil, d.wrap(action, fmt.Errorf("%w: the device's hold under %d receives", errors.ErrUnsupported, d.attr.maxSRQWR))
	}
	attr := cSRQInitAttr{depth: uint32(depth), sges: 1}
	c, err := create(d.lib, func() handle { return d.lib.createSRQ(d.pd, &attr) })
	if err != nil {
		return nil, d.wrap(action, blameMemlock(err))
	}
	s := &srq{device: d, c: c, cq: cq, ids: make([]uint64, depth)}
	for slot := range uint32(depth) {
		s.free = append(s.free, slot)
	}
	cq.users.Add(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	s.serial = d.nextSerial()
	d.srqs[s.serial] = s
	return s, nil
}

func (s *srq) PostRecv(recvs []verbs.Recv) (int, error) {
	if s.c == 0 {
		return 0, errClosed
	}
	return s.device.postRecvs(s.device.context.postSRQRecv, uintptr(s.c), s, recvs)
}

func (s *srq) room() int    { return len(s.free) }
func (s *srq) commit(n int) { s.free = s.free[:len(s.free)-n] }

func (s *srq) stage(i int, id uint64) uint64 {
	slot := s.free[len(s.free)-1-i]
	s.ids[slot] = id
	return uint64(s.serial)<<idSerialShift | idRecv | uint64(slot)
}

func (s *srq) complete(wc *cWC) verbs.Completion {
	slot := uint32(wc.id)
	s.free = append(s.free, slot)
	c := verbs.Completion{ID: s.ids[slot], QP: verbs.QPN(wc.qp), Status: verbs.Status(wc.status), Received: true, Vendor: wc.vendor}
	if c.Status == verbs.Success {
		c.Length, c.Vendor = int(wc.length), 0
	}
	return c
}

func (s *srq) Close() error {
	d, c := s.device, s.c
	if c == 0 {
		return nil
	}
	d.mu.Lock()
	inUse := s.users > 0
	if !inUse {
		delete(d.srqs, s.serial)
	}
	d.mu.Unlock()
	if inUse {
		return errors.New("a shared receive queue is in use: close its queue pairs first")
	}
	s.c = 0
	s.cq.users.Add(-1)
	return d.wrap("destroy a shared receive queue", check(d.lib.destroySRQ(c)))
}

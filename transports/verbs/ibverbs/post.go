//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// One call of the library, and so one doorbell, takes up to this much.
const (
	batchSize = 64
	batchSGEs = 256
)

// scratch is the memory that calls on the data path show to the library, which
// is done with it when they return.
type scratch struct {
	args        [3]uintptr
	results     [2]uintptr
	sends       [batchSize]cSendWR
	recvs       [batchSize]cRecvWR
	sges        [batchSGEs]cSGE
	completions [batchSize]cWC
}

// A work request's ID holds its queue pair's serial, this bit, and in the low
// half its number in the queue.
const (
	idRecv        = 1 << 32
	idSerialShift = 33
)

// A workQueue counts the slots of a send or receive queue. Drivers round depths
// up, and Soft-RoCE frees slots early; counting here makes code that works on
// one device work on the next.
type workQueue struct {
	tag   uint64   // the high half of its requests' IDs
	ids   []uint64 // the user's, by number modulo the length, a power of two
	depth int
	// Invariant: posted - freed <= depth, modulo 2^32.
	posted, freed uint32
}

func newWorkQueue(serial uint32, kind uint64, depth int) workQueue {
	return workQueue{
		tag:   uint64(serial)<<idSerialShift | kind,
		ids:   make([]uint64, 1<<bits.Len(uint(max(depth, 1)-1))),
		depth: depth,
	}
}

func (q *workQueue) room() int { return q.depth - int(q.posted-q.freed) }

// stage notes the user's ID of the i-th request of a batch, and returns the
// device's.
func (q *workQueue) stage(i int, id uint64) uint64 {
	number := q.posted + uint32(i)
	q.ids[int(number)&(len(q.ids)-1)] = id
	return q.tag | uint64(number)
}

func (q *workQueue) commit(n int) { q.posted += uint32(n) }

// isFree reports whether a request's slot is, as after a restart.
func (q *workQueue) isFree(id uint64) bool { return int32(uint32(id)-q.freed) < 0 }

// complete frees the slots up to that of a request, and returns the user's ID.
func (q *workQueue) complete(id uint64) uint64 {
	number := uint32(id)
	if !q.isFree(id) {
		q.freed = number + 1
	}
	return q.ids[int(number)&(len(q.ids)-1)]
}

func (qp *qp) PostSend(sends []verbs.Send) (taken int, err error) {
	switch {
	case qp.c == nil:
		return 0, errClosed
	case !qp.canSend.Load():
		return 0, errors.New("an RC queue pair must be connected before it sends")
	}
	d := qp.device
	for taken < len(sends) && err == nil {
		var n int
		n, err = qp.stageSends(sends[taken:])
		if n == 0 {
			break
		}
		n, postErr := post(d, d.context.postSend, address(qp.c), d.scratch.sends[:n])
		qp.sends.commit(n)
		taken += n
		if postErr != nil {
			err = postErr
		}
	}
	runtime.KeepAlive(sends) // inline data was known only by its address
	return taken, qp.flushLate(err)
}

// stageSends chains as many sends as fit in the scratch memory, and stops with
// an error at one that cannot be posted.
func (qp *qp) stageSends(sends []verbs.Send) (n int, err error) {
	scratch := qp.device.scratch
	sges := scratch.sges[:]
	for ; n < min(len(sends), batchSize); n++ {
		s := &sends[n]
		if err = qp.checkSend(s); err != nil {
			break
		}
		if n == qp.sends.room() {
			err = verbs.ErrQueueFull
			break
		}
		if len(s.Gather) > len(sges) {
			break
		}
		wr := &scratch.sends[n]
		wr.id, wr.next, wr.opcode, wr.flags = qp.sends.stage(n, s.ID), 0, opcodeSend, 0
		wr.sges, wr.numSGEs = 0, int32(len(s.Gather))
		if len(s.Gather) > 0 {
			wr.sges = address(&sges[0])
		}
		for i, sge := range s.Gather {
			sges[i] = toSGE(sge)
		}
		sges = sges[len(s.Gather):]
		if s.Signaled {
			wr.flags |= sendSignaled
		}
		if s.Inline && len(s.Gather) > 0 {
			wr.flags |= sendInline
		}
		if qp.kind == verbs.UD {
			wr.ah, wr.remoteQP, wr.remoteQKey = s.Route.(*route).ah, uint32(s.RemoteQP), verbs.QKey
		}
		if s.Op != verbs.OpSend { // wr.rdma shares its place with wr.ud
			wr.opcode, wr.ah, wr.remoteQP = opcodes[s.Op], handle(s.Remote.Address), s.Remote.Key
		}
		if n > 0 {
			scratch.sends[n-1].next = address(wr)
		}
	}
	return n, err
}

var opcodes = [...]uint32{verbs.OpWrite: opcodeWrite, verbs.OpRead: opcodeRead}

// errEmptySGE guards against NICs that read a length of zero as 2 GiB.
var errEmptySGE = errors.New("an SGE is empty")

// checkSend refuses what would crash the driver, stop the queue pair, or, on
// Soft-RoCE, be dropped without a word.
func (qp *qp) checkSend(s *verbs.Send) error {
	length := 0
	for _, sge := range s.Gather {
		if len(sge.Data) == 0 {
			return errEmptySGE
		}
		length += len(sge.Data)
	}
	switch {
	case len(s.Gather) > qp.limits.SendSGEs:
		return fmt.Errorf("a send has %d SGEs, and the limit is %d", len(s.Gather), qp.limits.SendSGEs)
	case s.Inline && length > qp.limits.Inline:
		return fmt.Errorf("a send has %d bytes inline, and the limit is %d", length, qp.limits.Inline)
	case s.Op != verbs.OpSend && (s.Op > verbs.OpRead || qp.kind != verbs.RC || len(s.Gather) != 1 || s.Inline):
		return errors.New("a READ or a WRITE needs an RC queue pair and one SGE, and is not inline")
	case length > qp.maxMessage:
		return fmt.Errorf("a send has %d bytes, and the limit is %d", length, qp.maxMessage)
	case qp.kind == verbs.UD:
		if r, ok := s.Route.(*route); !ok || r.device != qp.device || r.ah == 0 {
			return errors.New("a datagram needs an open route of its device")
		}
	}
	return nil
}

func toSGE(s verbs.SGE) cSGE {
	return cSGE{addr: address(&s.Data[0]), length: uint32(min(len(s.Data), math.MaxInt32)), lkey: s.Key}
}

// flushLate has Soft-RoCE flush what was just posted in the error state, unless that failed.
func (qp *qp) flushLate(err error) error {
	if err == nil && qp.device.info.Emulated && qp.failed.Load() {
		return qp.flush()
	}
	return err
}

func (qp *qp) PostRecv(recvs []verbs.Recv) (int, error) {
	if qp.c == nil {
		return 0, errClosed
	}
	taken, err := qp.device.postRecvs(qp.device.context.postRecv, address(qp.c), &qp.recvs, recvs)
	return taken, qp.flushLate(err)
}

// A recvQueue numbers receives, as a workQueue does.
type recvQueue interface {
	room() int
	stage(i int, id uint64) uint64
	// commit says that the first n of those that were staged have been posted.
	commit(n int)
}

func (d *device) postRecvs(function, target uintptr, q recvQueue, recvs []verbs.Recv) (taken int, err error) {
	for taken < len(recvs) && err == nil {
		var n int
		n, err = d.stageRecvs(q, recvs[taken:])
		if n == 0 {
			break
		}
		n, postErr := post(d, function, target, d.scratch.recvs[:n])
		q.commit(n)
		taken += n
		if postErr != nil {
			err = postErr
		}
	}
	return taken, err
}

func (d *device) stageRecvs(q recvQueue, recvs []verbs.Recv) (n int, err error) {
	scratch := d.scratch
	for ; n < min(len(recvs), batchSize); n++ {
		switch {
		case len(recvs[n].Head.Data) > 0:
			return n, errors.New("a receive on hardware has no Head")
		case n == q.room():
			return n, verbs.ErrQueueFull
		}
		wr := &scratch.recvs[n]
		*wr = cRecvWR{id: q.stage(n, recvs[n].ID)}
		if into := recvs[n].Into; len(into.Data) > 0 {
			scratch.sges[n] = toSGE(into)
			wr.sges, wr.numSGEs = address(&scratch.sges[n]), 1
		}
		if n > 0 {
			scratch.recvs[n-1].next = address(wr)
		}
	}
	return n, nil
}

// post hands a chain of requests to the driver, and returns how many it took.
func post[WR cSendWR | cRecvWR](d *device, function, target uintptr, chain []WR) (int, error) {
	refused := &d.scratch.results[0]
	*refused = 0
	n := len(chain)
	err := check(d.call(function, target, address(&chain[0]), address(refused)))
	if err == nil {
		return n, nil
	}
	// If the driver names no request, they are all queued and its doorbell failed.
	for i := range chain {
		if address(&chain[i]) == *refused {
			n = i
		}
	}
	if errors.Is(err, unix.ENOMEM) {
		return n, verbs.ErrQueueFull
	}
	return n, d.wrap("post", err)
}

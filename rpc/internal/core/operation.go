package core

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// An end has up to maxOperations in progress, each of up to maxRanges. Their bytes go
	// between the applications' own memory, and so these are all the flow control there is.
	maxOperations, maxRanges = 64, 1024

	// Only maxSpareLists of the operations that wait to be reused keep their lists of pieces.
	maxSpareLists = 4

	handleSize, rangeSize = 8, 16
	maxOperationSize      = handleSize + maxRanges*rangeSize
)

// initiator is the state of the operations that this end starts.
type initiator struct {
	lastOperation streamID
	started       map[streamID]*operation
	// slots has an entry for each of those.
	slots chan struct{}
	// unsettled counts the writes that were cancelled, and that the peer may still be taking in.
	unsettled int
	// settled, if it is not nil, is closed when none is left.
	settled chan struct{}
}

func (i *initiator) init() {
	i.started, i.slots = make(map[streamID]*operation), make(chan struct{}, maxOperations)
}

// An operation is a read, a write or a question, at either end.
type operation struct {
	// ready wakes its caller, and onFree is called when its message is. They outlast a reuse.
	ready  chan struct{}
	onFree func()
	pieces [][]byte
	operationState
}

type operationState struct {
	id   streamID
	kind frameKind
	// It sends or lands the size bytes of its pieces.
	size    int
	message *Message
	arrival *arrival
	// region is set if it is the peer's.
	region *Region
	// cancelled says that its caller has left, and that it waits only for the peer to know.
	accepted, done, cancelled bool
	answer                    []byte
	err                       error
}

func (r *remote) newOperation(c *Conn) *operation {
	if last := len(r.spare) - 1; last >= 0 {
		op := r.spare[last]
		r.spare = r.spare[:last]
		return op
	}
	op := &operation{ready: make(chan struct{}, 1)}
	op.onFree = func() {
		op.message = nil
		if op.region != nil { // the peer has all that it asked for
			c.dropServed(op, false)
		}
	}
	return op
}

func (r *remote) recycle(op *operation) {
	clear(op.pieces)
	op.pieces, op.operationState = op.pieces[:0], operationState{}
	if len(r.spare) >= maxSpareLists {
		op.pieces = nil
	}
	r.spare = append(r.spare, op)
}

func (op *operation) add(piece []byte) {
	op.pieces, op.size = append(op.pieces, piece), op.size+len(piece)
}

// transmit sends an operation's pieces as a large message.
func (c *Conn) transmit(op *operation) {
	m := NewMessage()
	m.Size, m.rest, op.message = op.size, cursor{rest: op.pieces, left: op.size}, m
	m.ofOperation = true
	m.OnFree(op.onFree)
	c.takeTurns(m)
}

// land has the latest large message land in an operation's pieces.
func (c *Conn) land(op *operation) {
	op.arrival = c.newArrival(op.size, op.pieces)
	op.arrival.op, op.arrival.lodged = op, true
}

func (c *Conn) operationLanded(op *operation) {
	op.arrival = nil
	if op.region != nil {
		c.endServed(op, outcomeDone, false)
	} else {
		c.conclude(op, nil)
	}
}

// letGo ends an operation's use of its pieces. It is to be called in the link.
func (c *Conn) letGo(op *operation, unread bool) {
	if op.message != nil {
		c.detachChunks(op.message, unread)
	}
	if op.message != nil {
		c.dropChunks(op.message)
	}
	if op.arrival != nil {
		c.abandon(op.arrival, charge{})
		op.arrival = nil
	}
}

// Access reads or writes ranges of a region of the peer's, by which right it needs. When it
// returns, their memory is not in use.
func (c *Conn) Access(ctx context.Context, handle uint64, need transports.Rights, ranges []transports.Range) (err error) {
	if c.accessor != nil {
		if !c.awaitSettled(ctx) {
			return ErrCancelled
		}
		own := rangeLists.Get().(*[]transports.Range)
		*own = append(*own, ranges...)
		defer func() {
			clear(*own)
			*own = (*own)[:0]
			rangeLists.Put(own)
		}()
		if ranges, err = c.accessor.Access(ctx, handle, need, *own); err != nil {
			return ErrCancelled
		}
	}
	kind := frameRead
	if need == transports.Writable {
		kind = frameWrite
	}
	for len(ranges) > 0 && err == nil {
		n := min(len(ranges), maxRanges)
		_, err = c.operate(ctx, kind, func(op *operation) { c.writeRanges(op, handle, ranges[:n]) })
		ranges = ranges[n:]
	}
	return err
}

// rangeLists has copies for an accessor, so that a caller's list can stay on its stack.
var rangeLists = sync.Pool{New: func() any { return new([]transports.Range) }}

// awaitSettled waits until no cancelled write could land after one that goes another way.
func (c *Conn) awaitSettled(ctx context.Context) bool {
	c.mu.Lock()
	r := c.remoteState()
	if r.unsettled > 0 && r.settled == nil {
		r.settled = make(chan struct{})
	}
	settled := r.settled
	c.mu.Unlock()
	if settled == nil {
		return true
	}
	select {
	case <-settled:
	case <-c.ended:
	case <-ctx.Done():
		return false
	}
	return true
}

// Ask implements [transports.Host].
func (c *Conn) Ask(ctx context.Context, question []byte) ([]byte, error) {
	return c.operate(ctx, frameAsk, func(op *operation) {
		c.writeFrame(&frame{kind: frameAsk, header: uint32(len(question)), stream: op.id})
		c.writeBytes(question)
	})
}

func (c *Conn) writeRanges(op *operation, handle uint64, ranges []transports.Range) {
	for _, r := range ranges {
		if len(r.Data) > 0 {
			op.add(r.Data)
		}
	}
	if op.size == 0 {
		c.conclude(op, nil)
		return
	}
	var b [rangeSize]byte
	c.writeFrame(&frame{kind: op.kind, header: uint32(handleSize + len(op.pieces)*rangeSize), stream: op.id})
	c.writeBytes(binary.LittleEndian.AppendUint64(b[:0], handle))
	for _, r := range ranges {
		if len(r.Data) > 0 {
			c.writeBytes(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b[:0], uint64(r.Offset)), uint64(len(r.Data))))
		}
	}
	if op.kind == frameWrite {
		c.transmit(op)
	}
}

// operate has begin write an operation, and waits for its end.
func (c *Conn) operate(ctx context.Context, kind frameKind, begin func(*operation)) ([]byte, error) {
	c.mu.Lock()
	defer c.unlock()
	r := c.remoteState()
	if err := c.takeSlot(ctx); err != nil {
		return nil, err
	}
	op := r.newOperation(c)
	r.lastOperation++
	op.id, op.kind, r.started[r.lastOperation] = r.lastOperation, kind, op
	c.messages++
	begin(op)
	for !op.done {
		if !c.wait(op.ready, ctx.Done()) && c.cancel(op) {
			return nil, ErrCancelled
		}
	}
	answer, err := op.answer, op.err
	r.recycle(op)
	return answer, err
}

func (c *Conn) takeSlot(ctx context.Context) error {
	slots := c.remote.slots
	select {
	case slots <- struct{}{}:
	default:
		c.unlock()
		select {
		case slots <- struct{}{}:
			c.mu.Lock()
		case <-ctx.Done():
			c.mu.Lock()
			return ErrCancelled
		}
	}
	if c.cause != nil {
		<-slots
	}
	return c.cause
}

// cancel reports false if the operation has ended meanwhile. Otherwise it keeps its slot until
// the peer has answered, which bounds what a paused one can make this end queue.
func (c *Conn) cancel(op *operation) (cancelled bool) {
	c.doInLink(func() {
		if op.done {
			return
		}
		c.letGo(op, false)
		cancelled, op.cancelled = true, true
		if op.kind == frameWrite {
			c.remote.unsettled++
		}
		if op.kind != frameAsk {
			c.control(frame{kind: frameCancel, stream: op.id})
		}
	})
	return cancelled
}

func (c *Conn) receiveAnswer(f *frame, payload []byte) error {
	op, o := c.remote.started[f.stream], outcome(f.value)
	if o == outcomeData {
		c.largeIn++
	}
	switch {
	case op == nil: // a region can be revoked just after a read has ended
	case op.kind == frameAsk:
		op.answer = bytes.Clone(payload)
		c.conclude(op, nil)
	case op.cancelled:
		if o == outcomeCancelled {
			c.conclude(op, nil)
		}
	case o == outcomeData && op.kind == frameRead && !op.accepted:
		op.accepted = true
		c.land(op)
	case o == outcomeDone && op.kind == frameWrite || refusals[o] != nil:
		c.conclude(op, refusals[o])
	default:
		return violation("it gave operation %d the outcome %d", op.id, o)
	}
	return nil
}

// conclude ends an operation that this end started.
func (c *Conn) conclude(op *operation, err error) {
	r := c.remote
	c.letGo(op, true) // the peer has landed all of it that it ever will
	delete(r.started, op.id)
	<-r.slots
	if !op.cancelled {
		op.done, op.err = true, err
		c.signal(op.ready)
		return
	}
	if op.kind == frameWrite {
		r.unsettled--
		if r.unsettled == 0 && r.settled != nil {
			close(r.settled)
			r.settled = nil
		}
	}
	r.recycle(op)
}

package core

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
)

// This file is the end of a connection that exposes regions, and operation.go the one that uses them.

// remote is a connection's part in both.
type remote struct {
	regions map[uint64]*Region
	// served are the peer's operations, and answering counts its questions.
	served    map[streamID]*operation
	answering int
	spare     []*operation
	initiator
}

// A Region is memory that the peer may read or write.
type Region struct {
	conn   *Conn
	handle uint64
	memory []byte
	rights transports.Rights
	once   sync.Once
	done   chan struct{}
	// onRevoked is called just before done is closed.
	onRevoked func()
}

func (c *Conn) useDevice(link transports.Link) {
	if p, ok := link.(transports.Pinner); ok && p.Pins() {
		c.pinner = p
	}
	if a, ok := link.(transports.Accessor); ok && a.UseHost(c) {
		c.accessor = a
	}
}

func (c *Conn) remoteState() *remote {
	if c.remote == nil {
		c.remote = &remote{regions: make(map[uint64]*Region), served: make(map[streamID]*operation)}
		c.remote.init()
	}
	return c.remote
}

// Expose lets the peer use memory until the region is revoked, when onRevoked is called.
func (c *Conn) Expose(memory []byte, rights transports.Rights, onRevoked func()) (*Region, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return nil, c.cause
	}
	r, regions := &Region{conn: c, memory: memory, rights: rights, done: make(chan struct{}), onRevoked: onRevoked}, c.remoteState().regions
	// A handle is random, so that one of another connection or a revoked one names nothing.
	for r.handle == 0 || regions[r.handle] != nil {
		var b [8]byte
		_, _ = rand.Read(b[:]) // it never fails
		r.handle = binary.LittleEndian.Uint64(b[:])
	}
	regions[r.handle] = r
	return r, nil
}

// Handle names the region to the peer.
func (r *Region) Handle() uint64 { return r.handle }

// Done is closed once it has been revoked.
func (r *Region) Done() <-chan struct{} { return r.done }

// Revoke returns when nothing uses the memory any more.
func (r *Region) Revoke() { r.once.Do(r.revoke) }

func (r *Region) revoke() {
	c := r.conn
	c.mu.Lock()
	delete(c.remote.regions, r.handle)
	c.doInLink(func() {
		for _, op := range c.remote.served {
			if op.region == r {
				c.endServed(op, outcomeUnknown, false)
			}
		}
	})
	c.unlock()
	if c.accessor != nil && c.accessor.Withdraw(r.handle) {
		c.mu.Lock()
		c.control(frame{kind: frameRevoked, header: uint32(r.handle), value: uint32(r.handle >> 32)})
		c.unlock()
	}
	r.onRevoked()
	close(r.done)
}

// Region implements [transports.Host].
func (c *Conn) Region(handle uint64) ([]byte, transports.Rights) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.remoteState().regions[handle]; r != nil {
		return r.memory, r.rights
	}
	return nil, 0
}

func (c *Conn) receiveRemote(f *frame) error {
	payload, buffer, r := c.payload, c.buffer, c.remoteState()
	c.payload, c.buffer = nil, nil
	defer buffer.Release()
	c.messages++
	switch f.kind {
	case frameAnswer:
		return c.receiveAnswer(f, payload)
	case frameRevoked:
		if c.accessor != nil {
			c.accessor.Forget(uint64(f.header) | uint64(f.value)<<32)
		}
		return nil
	case frameCancel:
		// The peer may next write to the same place by another way, so the answer comes second.
		if op := r.served[f.stream]; op != nil {
			c.dropServed(op, true)
		}
		c.answer(f.stream, outcomeCancelled)
		return nil
	}
	// A read can be over for the peer while its last chunks are unacknowledged.
	if r.served[f.stream] != nil || len(r.served) >= maxOperations+c.chunks.Len() || r.answering > maxOperations {
		return violation("it may not start operation %d", f.stream)
	}
	if f.kind == frameAsk {
		r.answering++
		go c.answerQuestion(f.stream, append([]byte{}, payload...))
		return nil
	}
	return c.serve(f, payload)
}

func (c *Conn) answer(id streamID, o outcome) {
	c.control(frame{kind: frameAnswer, value: uint32(o), stream: id})
}

func (c *Conn) answerQuestion(id streamID, question []byte) {
	var answer []byte
	if c.accessor != nil {
		answer = c.accessor.Answer(question)
	}
	c.mu.Lock()
	defer c.unlock()
	c.remote.answering--
	if c.cause == nil {
		c.controls += 1 + len(answer)/frameSize
		c.writeFrame(&frame{kind: frameAnswer, header: uint32(len(answer)), stream: id})
		c.writeBytes(answer)
	}
}

// serve starts a read or a write of the peer's. It moves nothing unless all its ranges are allowed.
func (c *Conn) serve(f *frame, payload []byte) error {
	if len(payload) <= handleSize || (len(payload)-handleSize)%rangeSize != 0 {
		return violation("it sent a list of ranges in %d bytes", len(payload))
	}
	need := transports.Readable
	if f.kind == frameWrite {
		need = transports.Writable
		c.largeIn++
	}
	region := c.remote.regions[binary.LittleEndian.Uint64(payload)]
	switch {
	case region == nil:
		c.answer(f.stream, outcomeUnknown)
		return nil
	case region.rights&need == 0:
		c.answer(f.stream, outcomeForbidden)
		return nil
	}
	if link, ok := c.link.(interface{ Served() }); ok {
		link.Served()
	}
	op := c.remote.newOperation(c)
	op.id, op.region = f.stream, region
	c.remote.served[op.id] = op
	for rest, limit := payload[handleSize:], uint64(len(region.memory)); len(rest) > 0; rest = rest[rangeSize:] {
		offset, size := binary.LittleEndian.Uint64(rest), binary.LittleEndian.Uint64(rest[8:])
		if size == 0 || offset > limit || size > limit-offset {
			c.endServed(op, outcomeOutside, false)
			return nil
		}
		op.add(region.memory[offset:][:size])
	}
	if need == transports.Writable {
		c.land(op)
	} else {
		c.answer(op.id, outcomeData)
		c.transmit(op)
	}
	return nil
}

// endServed ends an operation of the peer's, and tells it how.
func (c *Conn) endServed(op *operation, o outcome, unread bool) {
	c.answer(op.id, o)
	c.dropServed(op, unread)
}

func (c *Conn) dropServed(op *operation, unread bool) {
	delete(c.remote.served, op.id)
	op.region = nil
	c.letGo(op, unread)
	c.remote.recycle(op)
}

// closeRemote is for a connection whose link has ended.
func (c *Conn) closeRemote() {
	r := c.remote
	if r == nil {
		return
	}
	for _, op := range r.served {
		c.dropServed(op, true)
	}
	for _, op := range r.started {
		c.conclude(op, c.cause)
	}
	for _, region := range r.regions {
		go region.Revoke()
	}
}

// An outcome is the value of a frameAnswer.
type outcome uint32

const (
	outcomeDone outcome = iota
	outcomeData         // the bytes of a read follow, as a large message
	outcomeCancelled
	outcomeUnknown
	outcomeForbidden
	outcomeOutside
)

// The errors of an operation that the peer has refused.
var (
	ErrUnknownHandle = errors.New("the peer exposes no region with this handle on this connection; it may have revoked it")
	ErrForbidden     = errors.New("the peer has not exposed the region with that right")
	ErrOutside       = errors.New("a range lies outside the region")
)

var refusals = map[outcome]error{outcomeUnknown: ErrUnknownHandle, outcomeForbidden: ErrForbidden, outcomeOutside: ErrOutside}

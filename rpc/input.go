package rpc

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// An Input is a message that is being decoded. Its methods return the same bytes, with
// different lifetimes.
type Input struct {
	received
	// into and places say where a FlatBuffer's payloads belong, if anyone has.
	into   []byte
	places *places
	// lent says that the user has asked to borrow, and borrowed that the codec has done so.
	lent, borrowed bool
	// table is what a tableCodec found.
	table serde.Table
}

// Bytes returns the message, which is valid until Decode returns.
func (in *Input) Bytes() []byte { return in.whole() }

// Keep returns the message in memory that belongs to the garbage collector.
func (in *Input) Keep() []byte {
	if in.fillsBuffer() && in.buffer.Abandon() {
		in.received = received{body: slices.Clip(in.body)}
	}
	in.unpool()
	return in.whole()
}

// Borrow returns the message with the lifetime of a view. That is as for Keep, unless the
// user has chosen [BorrowRequests] or [Borrow].
func (in *Input) Borrow() []byte {
	in.last()
	return in.whole()
}

// last gives the message the lifetime of a view.
func (in *Input) last() {
	in.borrowed = in.lent
	if !in.lent && in.buffer != nil {
		in.unpool()
	}
}

// decode runs codec, and releases the buffer unless the result borrows it.
func (in *Input) decode(codec Codec) (any, error) {
	msg, err := codec.Decode(in)
	if in.buffer != nil && (err != nil || !in.borrowed) {
		in.buffer.Release()
		in.received = received{}
	}
	return msg, err
}

// received is a message as it arrived.
type received struct {
	// head, if it is not nil, is a FlatBuffer without its large payloads. Those are then body, or
	// else the placement that buffer stands for.
	head, body []byte
	// buffer, if it is not nil, holds body and maybe head. The methods may replace it.
	buffer *mem.Buffer
}

func (r *received) whole() []byte {
	if r.head != nil {
		r.move(0)
	}
	return r.body
}

// fillsBuffer reports whether the message is large, and most of a buffer, so that taking that
// out of its pool is better than a copy.
func (r *received) fillsBuffer() bool {
	if r.buffer == nil || r.head != nil || len(r.body) < mem.PageSize {
		return false
	}
	offset, inside := heap.OffsetIn(r.buffer.Bytes(), r.body)
	return inside && offset == 0 && len(r.body) >= cap(r.buffer.Bytes())/4*3
}

func (r *received) unpool() {
	if r.buffer == nil {
		return
	}
	const aligned = 16 // a smaller allocation might not be
	size := r.join(nil)
	own := heap.Uninitialized(max(size, aligned))[:size:size]
	r.join(own)
	r.buffer.Release()
	*r = received{body: own}
}

// move copies the message to one piece of memory, of the kind that it is in, where
// the byte at offset starts a page.
func (r *received) move(offset int) {
	size, old := r.join(nil), r.buffer
	var room []byte
	if old == nil {
		room = heap.Uninitialized(size + mem.PageSize)
	} else {
		r.buffer = mem.Get(size + mem.PageSize)
		room = r.buffer.Bytes()
	}
	room = room[heap.ToNextPage(room[offset:]):][:size:size]
	r.join(room)
	r.head, r.body = nil, room
	old.Release()
}

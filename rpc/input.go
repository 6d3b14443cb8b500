package rpc

import (
	"bytes"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// An Input is a message that is being decoded. Its methods return the same bytes, with
// different lifetimes.
type Input struct {
	received
	// into, if it is not nil, is where a FlatBuffer's payload belongs.
	into []byte
	// lent says that the user has asked to borrow, and borrowed that the codec has done so.
	lent, borrowed bool
	// table is what a tableCodec found.
	table serde.Table
}

// Bytes returns the message, which is valid until Decode returns.
func (in *Input) Bytes() []byte { return in.whole() }

// Keep returns the message in memory that belongs to the garbage collector.
func (in *Input) Keep() []byte {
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
	// head, if it is not nil, is all that precedes a FlatBuffer's payload, which body then is.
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

func (r *received) unpool() {
	if r.buffer == nil {
		return
	}
	const aligned = 16 // a smaller allocation might not be
	size := len(r.head) + len(r.body)
	own := heap.Uninitialized(max(size, aligned))[:size:size]
	copy(own[copy(own, r.head):], r.body)
	r.buffer.Release()
	*r = received{body: own}
}

// open verifies the message as a table of type t. It puts the (payload) field where that was
// promised: in into or, if that is nil, on a page boundary. A large payload usually lands there
// by itself, since it travels as a body of its own. Any other is copied.
func (r *received) open(t *serde.Type, into []byte) (serde.Table, error) {
	if !t.HasPayload {
		return t.Verify(r.whole())
	}
	if r.head == nil && len(r.body) > 0 && len(into) > 0 && &r.body[0] == &into[0] {
		r.body = bytes.Clone(r.body) // the transport took all of it for the payload
	}
	table, err := r.verify(t)
	data := t.PayloadOf(table)
	switch {
	case len(data) == 0:
		return table, err
	case into == nil && heap.ToNextPage(data) == 0:
		return table, nil
	case into == nil:
		offset, _ := heap.OffsetIn(r.body, data)
		r.move(len(r.head) + offset)
		return r.verify(t)
	}
	if table, ok := t.MovePayload(table, into); ok {
		return table, nil
	}
	return serde.Table{}, errorf(codes.ResourceExhausted, "the buffer of rpc.Into is too small: it has %d bytes, and the payload %d", len(into), len(data))
}

func (r *received) verify(t *serde.Type) (serde.Table, error) {
	if r.head != nil {
		if table, ok := t.VerifyParts(r.head, r.body); ok {
			return table, nil
		}
	}
	// It is malformed, or the sender's schema marks another field.
	return t.Verify(r.whole())
}

// move copies the message to one piece of memory, of the kind that it is in, where
// the byte at offset starts a page.
func (r *received) move(offset int) {
	size, old := len(r.head)+len(r.body), r.buffer
	var room []byte
	if old == nil {
		room = heap.Uninitialized(size + mem.PageSize)
	} else {
		r.buffer = mem.Get(size + mem.PageSize)
		room = r.buffer.Bytes()
	}
	room = room[heap.ToNextPage(room[offset:]):][:size:size]
	copy(room[copy(room, r.head):], r.body)
	r.head, r.body = nil, room
	old.Release()
}

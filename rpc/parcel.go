package rpc

import (
	"errors"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	grpcmem "google.golang.org/grpc/mem"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A parcel is one outgoing message and the memory that encodes it. It is reused
// once the transport, and whoever holds it, have finished with it.
type parcel struct {
	out     transports.Outgoing
	builder serde.Builder
	size    int
	// refers says that the body is partly the caller's memory, which flatten
	// moves to copy.
	refers bool
	copy   *mem.Buffer
	whole  [1][]byte
	// allocated has the buffers from Alloc that a reply refers to.
	allocated []*mem.Buffer
	// foreign holds the body, if one of gRPC's codecs made it.
	foreign grpcmem.BufferSlice

	// sender, if set, is told when the transport has finished.
	sender interface{ sent(size int) }
	refs   atomic.Int32
	// ticket is set at a server.
	ticket ticket
}

var parcels = sync.Pool{New: func() any {
	p := new(parcel)
	p.out.Notify = p
	return p
}}

// newParcel encodes a message. It has a body if h says so; nil is then the empty
// table. The parcel is to be sent, or released.
func newParcel(h *header, method string, body serde.Message, limit int) (*parcel, error) {
	p := parcels.Get().(*parcel)
	p.refs.Store(1)
	if err := p.encode(h, method, body, limit); err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}

func (p *parcel) encode(h *header, method string, body serde.Message, limit int) (err error) {
	if method != "" && (h.metadata != nil || h.reserved != nil) {
		if err := h.checkRequest(); err != nil {
			return err
		}
	}
	if p.out.Header = h.append(p.out.Header[:0], method); len(p.out.Header) > transports.MaxHeader {
		return errorf(codes.ResourceExhausted, "metadata and status details of %d bytes exceed the limit of %d; put the data in the message",
			len(p.out.Header), transports.MaxHeader)
	}
	if !h.hasBody {
		return nil
	}
	if m, ok := body.(*bridge.Message); ok {
		return p.encodeForeign(m, limit)
	}
	switch p.out.Body, err = p.builder.Build(body); {
	case errors.Is(err, serde.ErrTooLarge):
		return &localError{codes.ResourceExhausted, err}
	case err != nil:
		return errorf(codes.Internal, "encode the message: %w", err)
	}
	for _, segment := range p.out.Body {
		p.size += len(segment)
	}
	if p.refers = p.builder.Refers(); p.size > limit {
		return tooLarge(p.size, limit)
	}
	// A large payload travels as the whole body, and so lands in memory of its own.
	if n := p.builder.PayloadSize(); n > copyUpTo && len(p.out.Header)+p.size-n <= copyUpTo {
		last := len(p.out.Body) - 1
		p.out.Header, p.out.Body = appendHead(p.out.Header, p.out.Body[:last], p.size-n), p.out.Body[last:]
	}
	return nil
}

func (p *parcel) encodeForeign(m *bridge.Message, limit int) (err error) {
	if p.foreign, err = m.Marshal(); err != nil {
		return err
	}
	p.out.Body = p.whole[:0]
	for _, buffer := range p.foreign {
		if buffer.Len() > 0 {
			p.out.Body = append(p.out.Body, buffer.ReadOnlyData())
		}
	}
	if p.size, p.refers = p.foreign.Len(), m.Refers; p.size > limit {
		return tooLarge(p.size, limit)
	}
	return nil
}

// flatten copies the body, so that it refers to no memory of the caller's.
func (p *parcel) flatten() {
	p.copy = mem.Get(p.size)
	joined := p.copy.Bytes()[:0]
	for _, segment := range p.out.Body {
		joined = append(joined, segment...)
	}
	p.whole[0] = joined
	p.out.Body, p.refers = p.whole[:], false
}

// disown copies the body of a reply, unless all that it refers to lies in kept or in memory
// from Alloc.
func (p *parcel) disown(kept []byte) {
	ours := 0
	for _, segment := range p.out.Body {
		if !p.outlives(segment, kept) {
			ours += len(segment)
		}
	}
	p.copy = mem.Get(ours)
	room := p.copy.Bytes()
	for i, segment := range p.out.Body {
		if len(room) >= len(segment) && !p.outlives(segment, kept) {
			n := copy(room, segment)
			p.out.Body[i], room = room[:n:n], room[n:]
		}
	}
}

// outlives reports whether segment stays as it is until p is released.
func (p *parcel) outlives(segment, kept []byte) bool {
	if _, inside := heap.OffsetIn(kept, segment); inside {
		return true
	}
	buffer, _ := mem.FindAllocated(segment)
	if buffer != nil {
		p.allocated = append(p.allocated, buffer)
	}
	return buffer != nil
}

// send hands p to the transport. If p refers to the caller's memory it returns
// true, and the caller must call reclaim before it lets that memory change.
func (p *parcel) send(conn transports.Conn, id transports.StreamID, flags transports.Flags) (lent bool) {
	p.out.Stream, p.out.Flags = id, flags
	if lent = p.refers; lent {
		p.refs.Add(1)
	}
	conn.Send(&p.out)
	return lent
}

// pending reports, between send and reclaim, whether the transport still has p.
func (p *parcel) pending() bool { return p.refs.Load() > 1 }

// reclaim ends the transport's use of the caller's memory, without waiting for
// the peer.
func (p *parcel) reclaim(conn transports.Conn) {
	if p.pending() {
		conn.Detach(&p.out)
	}
	p.release()
}

// Sent implements transports.Notifier.
func (p *parcel) Sent(error) {
	if p.sender == nil {
		p.release()
		return
	}
	// Whoever the sender wakes must find that p is no longer pending.
	sender, size := p.sender, p.size
	p.release()
	sender.sent(size)
}

func (p *parcel) release() {
	if p.refs.Add(-1) > 0 {
		return
	}
	p.builder.Reset()
	p.ticket.release()
	p.out.Into = nil
	p.copy.Release()
	for _, buffer := range p.allocated {
		buffer.Release()
	}
	p.allocated = p.allocated[:0]
	if p.foreign != nil {
		p.foreign.Free()
		p.foreign = nil
	}
	p.out.Body, p.out.Borrow, p.copy, p.whole[0] = nil, false, nil, nil
	p.size, p.refers, p.sender = 0, false, nil
	parcels.Put(p)
}

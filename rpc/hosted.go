package rpc

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A HostedConn is a connection of another protocol, such as HTTP/2, whose calls run a server's
// handlers and count against its [MaxMemory].
type HostedConn struct {
	info   transports.Info
	holder *core.Holder
}

// Host returns a connection, which must be closed. Progress returns a count that grows while
// large messages move on it. If it stalls while it holds memory that others need, evict is
// called to end it.
func (s *Server) Host(info transports.Info, progress func() uint64, evict func(reason error)) *HostedConn {
	return &HostedConn{info, s.cfg.account.NewHolder(progress, evict)}
}

// Close gives back all the memory that the connection holds.
func (c *HostedConn) Close() { c.holder.Close() }

// ReplyMetadata is what [SetHeader], [SendHeader] and [SetTrailer] call.
type ReplyMetadata interface {
	SetHeader(metadata.MD) error
	SendHeader(metadata.MD) error
	SetTrailer(metadata.MD) error
}

// A HostedCall is a call on a [HostedConn].
type HostedCall struct {
	conn     *HostedConn
	metadata ReplyMetadata
	// call has the state that this package's functions for handlers keep. It is never a context.
	call callContext
	// reserved, if it is set, gives back the room that is kept for a reply.
	reserved atomic.Pointer[func()]
}

// Begin waits until the server has room for a call. It returns the context for its interceptors
// and its handler, on which this package's functions for those work. End and Replied must follow.
func (c *HostedConn) Begin(ctx context.Context, m *Method, md ReplyMetadata) (context.Context, *HostedCall, error) {
	h := &HostedCall{conn: c, metadata: md}
	h.call.method = m
	h.call.more.Store(&callState{hosted: h})
	if m.streams() {
		release, ok := c.holder.OpenStream(ctx.Done())
		if !ok {
			return nil, nil, interrupted(ctx)
		}
		h.holdUntilEnd(release)
	}
	return context.WithValue(ctx, callKey{}, &h.call), h, nil
}

func (h *HostedCall) holdUntilEnd(release func()) {
	if !h.call.atEnd(func(error) { release() }) {
		release()
	}
}

// interrupted is the error of a wait for memory that was cut short.
func interrupted(ctx context.Context) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	return errorf(codes.Unavailable, "the connection has ended")
}

// Receive waits until there is room for a request of the size that is expected, and then calls
// read, which returns the true size. A method's only request counts until End. One of a stream
// counts while it arrives, but for a second at most, since the stream may merely be idle.
func (h *HostedCall) Receive(ctx context.Context, expected int, read func() (size int, err error)) error {
	only := !h.call.method.ClientStreams
	settle, ok := h.conn.holder.Expect(expected, only, ctx.Done())
	if !ok {
		return interrupted(ctx)
	}
	size := 0
	defer func() {
		if !only {
			settle(0)
			return
		}
		h.holdUntilEnd(settle(size))
	}()
	size, err := read()
	return err
}

// AwaitReplyRoom waits while unsent replies leave no room for another. It keeps room for the size
// that is expected until HoldReply, but only for a moment.
func (h *HostedCall) AwaitReplyRoom(ctx context.Context, expected int) error {
	release, ok := h.conn.holder.AwaitReplyRoom(expected, ctx.Done())
	if !ok {
		return interrupted(ctx)
	}
	h.reserve(&release)
	return nil
}

func (h *HostedCall) reserve(release *func()) {
	if earlier := h.reserved.Swap(release); earlier != nil {
		(*earlier)()
	}
}

// HoldReply counts an encoded reply until sent is called.
func (h *HostedCall) HoldReply(size int) (sent func(), err error) {
	sent, err = h.conn.holder.HoldReply(size)
	h.reserve(nil)
	if err != nil {
		return nil, &localError{codes.ResourceExhausted, err}
	}
	return sent, nil
}

// Lends reports whether the handler returned reply and called [AfterReply], so that reply may be
// sent from where it lies.
func (h *HostedCall) Lends(reply any) bool { return h.call.lendsReply(reply, false) }

// Replied says that the reply's memory is no longer in use, and so calls the functions of [AfterReply].
func (h *HostedCall) Replied() { h.call.replied() }

// End gives the call's final error, or nil, to the functions of [AtEnd].
func (h *HostedCall) End(err error) {
	h.reserve(nil)
	h.call.report(err)
}

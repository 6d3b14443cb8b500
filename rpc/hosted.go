package rpc

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// hostedStreamCost is about what another protocol's stream and its goroutine take.
	hostedStreamCost = 16 << 10
	// idleAfter is how long memory is kept for the next request of a stream.
	idleAfter = time.Second
)

// A HostedConn is a connection of another protocol, such as HTTP/2, whose calls run a server's
// handlers and count against its [MaxMemory].
type HostedConn struct {
	info   transports.Info
	holder *core.Holder
	server *Server
}

// Host returns a connection, which must be closed. Progress returns a count that grows while
// large messages move on it. If it stalls while it holds memory that others need, evict is
// called to end it.
func (s *Server) Host(info transports.Info, progress func() uint64, evict func(reason error)) *HostedConn {
	return &HostedConn{info, s.cfg.account.NewHolder(progress, evict), s}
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
	// reserved is the room that is kept for a reply, if any.
	reserved atomic.Pointer[core.Hold]
	timing   *hostedTiming
}

// Begin waits until the server has room for a call. It returns the context for its interceptors
// and its handler, on which this package's functions for those work. End and Replied must follow.
func (c *HostedConn) Begin(ctx context.Context, m *Method, md ReplyMetadata) (context.Context, *HostedCall, error) {
	h := &HostedCall{conn: c, metadata: md}
	h.call.method = m
	state := &callState{hosted: h}
	h.timing, state.clock = c.startTiming(m)
	h.call.more.Store(state)
	if m.streams() {
		hold := &core.Hold{Use: quota.Streams, Size: hostedStreamCost}
		h.timing.enter(snapshot.Quota)
		if !c.holder.Claim(hold, ctx.Done()) {
			h.timing.stop(true)
			return nil, nil, interrupted(ctx)
		}
		h.holdUntilEnd(hold)
		h.timing.enter(snapshot.Handler)
	}
	return context.WithValue(ctx, callKey{}, &h.call), h, nil
}

func (h *HostedCall) holdUntilEnd(hold *core.Hold) {
	if !h.call.atEnd(func(error) { h.conn.holder.Release(hold) }) {
		h.conn.holder.Release(hold)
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
	holder, room := h.conn.holder, &core.Hold{Use: quota.Requests, Size: expected, Moving: true}
	if h.call.method.ClientStreams {
		room = &core.Hold{Use: quota.Awaited, Size: expected, Lapse: idleAfter}
	}
	h.timing.enter(snapshot.Quota)
	defer h.timing.enter(snapshot.Handler)
	if !holder.Claim(room, ctx.Done()) {
		return interrupted(ctx)
	}
	defer holder.Release(room)
	h.timing.transfer()
	size, err := read()
	kept := &core.Hold{Use: room.Use, Size: size, ByHandler: true}
	holder.Take(kept)
	if h.call.method.ClientStreams {
		holder.Release(kept)
	} else {
		h.holdUntilEnd(kept)
		h.timing.hold(size)
	}
	return err
}

// AwaitReplyRoom waits while unsent replies leave no room for another. It keeps room for the size
// that is expected until HoldReply, but only for a moment.
func (h *HostedCall) AwaitReplyRoom(ctx context.Context, expected int) error {
	h.timing.enter(snapshot.Quota)
	defer h.timing.enter(snapshot.Handler)
	if !h.conn.holder.AwaitReplyRoom(ctx.Done()) {
		return interrupted(ctx)
	}
	// Otherwise room for one reply would let in all who wait.
	room := &core.Hold{Use: quota.Replies, Size: expected, ByHandler: true, Lapse: core.ReserveFor}
	h.conn.holder.Take(room)
	h.reserve(room)
	return nil
}

func (h *HostedCall) reserve(room *core.Hold) { h.conn.holder.Release(h.reserved.Swap(room)) }

// HoldReply counts an encoded reply until sent is called.
func (h *HostedCall) HoldReply(size int) (sent func(), err error) {
	h.timing.transfer()
	hold, err := h.conn.holder.TakeReply(size)
	h.reserve(nil)
	if err != nil {
		return nil, &localError{codes.ResourceExhausted, err}
	}
	return func() { h.conn.holder.Release(hold) }, nil
}

// Lends reports whether the handler returned reply and called [AfterReply], so that reply may be
// sent from where it lies.
func (h *HostedCall) Lends(reply any) bool { return h.call.lendsReply(reply, false) }

// Replied says that the reply's memory is no longer in use, and so calls the functions of [AfterReply].
func (h *HostedCall) Replied() { h.call.replied() }

// End gives the call's final error, or nil, to the functions of [AtEnd].
func (h *HostedCall) End(err error) {
	h.reserve(nil)
	h.timing.stop(status.Code(err) == codes.Canceled)
	h.call.report(err)
}

package rpc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A clientCall is a call of any kind, as the goroutine that takes its replies sees it.
type clientCall struct {
	stream core.Stream
	clientCallState
}

type clientCallState struct {
	conn    *Conn
	method  *Method
	options CallOption
	// header is that of the last message. It is the call's, unless one was sent apart.
	header, trailer metadata.MD
	replied         bool
	// end is io.EOF or the call's error, once that is known.
	end error
}

// opening encodes a call's first message.
func (c *Conn) opening(ctx context.Context, m *Method, options *CallOption, req serde.Message, hasBody bool) (*core.Message, error) {
	if ctx.Err() != nil {
		return nil, &unexecuted{error: contextError(ctx)}
	}
	h := header{hasBody: hasBody}
	if foreign := options.foreign; foreign != nil {
		var err error
		if ctx, err = foreign.Prepare(ctx, c.Info()); err != nil {
			return nil, &unexecuted{error: err}
		}
		h.reserved = foreign.Reserved
	}
	// Only an interceptor can observe a call.
	if len(c.cfg.unary)+len(c.cfg.streams) > 0 {
		c.link.Carry(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok {
		h.timeout = time.Until(deadline)
		if h.timeout <= 0 {
			return nil, &unexecuted{error: &localError{codes.DeadlineExceeded, context.DeadlineExceeded}}
		}
	}
	h.metadata, _ = metadata.FromOutgoingContext(ctx)
	request, err := encode(&h, m.Name, req, c.peer)
	if err != nil {
		return nil, &unexecuted{error: err}
	}
	return request, nil
}

// absorb takes what the stream's Recv gave, and reports whether that has a reply.
func (call *clientCall) absorb(ctx context.Context, r *core.Received, err error) (reply payload.Message, ok bool) {
	var h header
	if err != nil {
		call.end = call.broken(ctx, err)
	} else if err := h.parse(r.Header, call.conn.cfg.limits.MaxMetadata); err != nil {
		h.hasBody, call.end = false, &localError{codes.Internal, err}
	} else if r.End {
		call.header, call.trailer, call.end = h.metadata, orEmpty(h.trailer), io.EOF
		if h.status != nil {
			h.hasBody, call.end = false, h.failure()
		}
	}
	if !h.hasBody {
		r.Buffer.Release()
		return reply, false
	}
	call.replied = true
	return payload.Message{Head: h.head, Body: r.Body, Buffer: r.Buffer}, true
}

// broken closes a stream that has ended without a status, and returns the call's error.
func (call *clientCall) broken(ctx context.Context, cause error) error {
	call.stream.Close()
	var err error
	closed := false
	switch ended := errors.Is(cause, core.ErrEnded); {
	case errors.Is(cause, core.ErrCancelled) || ended && ctx.Err() != nil:
		err = contextError(ctx)
	case ended:
		err = errAbandoned
	default:
		err, closed = connectionError(cause), true
	}
	if call.stream.Unsent() {
		return &unexecuted{error: err, closed: closed}
	}
	return err
}

// next returns the next reply, or else the call's end.
func (call *clientCall) next(ctx context.Context) (payload.Message, error) {
	for call.end == nil {
		var r core.Received
		err := call.stream.Recv(&r, ctx.Done())
		if reply, ok := call.absorb(ctx, &r, err); ok {
			return reply, nil
		}
	}
	return payload.Message{}, call.end
}

// only returns the reply of a call that has just one, after the call's end. The stream's first
// Recv gave first and err.
func (call *clientCall) only(ctx context.Context, first *core.Received, err error) (payload.Message, error) {
	reply, ok := call.absorb(ctx, first, err)
	if !ok {
		reply, err = call.next(ctx)
	}
	if errors.Is(err, io.EOF) && call.end == io.EOF { //nolint:errorlint // a status may wrap io.EOF, and the end never does
		return reply, errorf(codes.Internal, "%s ended without a reply; the two ends may disagree on its schema", call.method.Name)
	} else if err != nil {
		return reply, err
	}
	extra, err := call.next(ctx)
	if err == io.EOF { //nolint:errorlint // it is never wrapped
		return reply, nil
	} else if err == nil {
		err = errorf(codes.Internal, "%s sent several replies; the two ends may disagree on its schema", call.method.Name)
	}
	extra.Buffer.Release()
	reply.Buffer.Release()
	return payload.Message{}, err
}

// accept hands the caller a call's only reply, and its metadata.
func (call *clientCall) accept(reply *payload.Message, err error) (t serde.Table, _ error) {
	call.report()
	if err != nil {
		return t, err
	}
	return call.verify(reply)
}

// verify checks a reply and makes it the caller's.
func (call *clientCall) verify(reply *payload.Message) (t serde.Table, err error) {
	if foreign := call.options.foreign; foreign != nil {
		foreign.Reply = reply.Whole()
	} else if t, err = openReply(call.method, reply, call.options.into); err != nil {
		reply.Buffer.Release()
		return t, err
	}
	if lease := call.options.lease; lease != nil {
		lease.hold(reply.Buffer)
	}
	return t, nil
}

func openReply(m *Method, reply *payload.Message, into []byte) (serde.Table, error) {
	t, err := reply.Open(m.Reply, into)
	switch {
	case err == nil:
		return t, nil
	case errors.Is(err, payload.ErrNoRoom):
		return t, &localError{codes.ResourceExhausted, err}
	}
	return t, errorf(codes.Internal, "the reply of %s is malformed: %w", m.Name, err)
}

// firstHeader waits for the server's first word. Its metadata is nil if that was the status.
func (call *clientCall) firstHeader() (h header, ok bool) {
	b := call.stream.Header()
	if b == nil || h.parse(b, call.conn.cfg.limits.MaxMetadata) != nil {
		return header{}, false
	}
	if h.hasBody {
		h.metadata = orEmpty(h.metadata)
	}
	return h, true
}

// report fills in the Header and Trailer options of a call whose stream has been closed.
func (call *clientCall) report() {
	if md := call.options.header; md != nil {
		*md = call.header
		if h, ok := call.firstHeader(); ok {
			*md = h.metadata
		} else if call.replied {
			*md = orEmpty(call.header)
		}
	}
	if md := call.options.trailer; md != nil {
		*md = call.trailer
		if call.end == io.EOF { //nolint:errorlint // it is never wrapped
			*md = orEmpty(call.trailer)
		}
	}
}

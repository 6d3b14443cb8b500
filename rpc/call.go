package rpc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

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
	input   Input
	value   any
	// header is that of the last message. It is the call's, unless one was sent apart.
	header, trailer metadata.MD
	replied         bool
	// end is io.EOF or the call's error, once that is known.
	end error
}

// opening encodes a call's first message.
func (call *clientCall) opening(ctx context.Context, req any, hasBody bool) (request *core.Message, err error) {
	c, options := call.conn, &call.options
	h := header{hasBody: hasBody}
	if ctx.Err() != nil {
		err = contextError(ctx)
	} else if options.beforeSend != nil {
		h.prefix, err = options.beforeSend(ctx, c.Info())
	}
	if err != nil {
		return nil, &unexecuted{error: err}
	}
	// Only an interceptor can observe a call.
	if len(c.cfg.unary)+len(c.cfg.streams) > 0 {
		announcePath(ctx, c.link)
		call.stream.Clock = observedClock(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok {
		h.timeout = time.Until(deadline)
		if h.timeout <= 0 {
			return nil, &unexecuted{error: &localError{codes.DeadlineExceeded, context.DeadlineExceeded}}
		}
	}
	call.stream.Method, call.stream.Borrow, call.stream.Timeout = call.method.Name, options.pooled(), h.timeout
	h.metadata, _ = metadata.FromOutgoingContext(ctx)
	if request, err = encode(&h, call.method.Name, options.codecOf(call.method), req, c.peer); err != nil {
		return nil, &unexecuted{error: err}
	}
	return request, nil
}

// absorb takes what the stream's Recv gave, and reports whether that has a reply.
func (call *clientCall) absorb(ctx context.Context, r *core.Received, err error) (reply received, ok bool) {
	var h header
	if err != nil {
		call.end = call.broken(ctx, err)
	} else if err := call.receive(&h, r.Header); err != nil {
		h.hasBody, call.end = false, withCode(codes.Internal, err)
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
	return received{h.head, r.Body, r.Buffer}, true
}

// receive parses a message's header. With the first, it checks any that was sent apart.
func (call *clientCall) receive(h *header, encoded []byte) error {
	limit := call.conn.cfg.limits.MaxMetadata
	if !call.replied && len(call.stream.Header()) > 0 {
		var apart header
		if err := apart.receive(call.stream.Header(), limit); err != nil {
			return err
		}
	}
	return h.receive(encoded, limit)
}

// broken closes a stream that has ended without a status, and returns the call's error.
func (call *clientCall) broken(ctx context.Context, cause error) error {
	call.stream.Close()
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		<-ctx.Done() // the server's timer may be the quicker
	}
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
func (call *clientCall) next(ctx context.Context) (received, error) {
	for call.end == nil {
		var r core.Received
		err := call.stream.Recv(&r, ctx.Done())
		if reply, ok := call.absorb(ctx, &r, err); ok {
			return reply, nil
		}
	}
	return received{}, call.end
}

// firstOf is next, after a Recv of the stream that gave r and err.
func (call *clientCall) firstOf(ctx context.Context, r *core.Received, err error) (received, error) {
	if reply, ok := call.absorb(ctx, r, err); ok {
		return reply, nil
	}
	return call.next(ctx)
}

// only returns the reply of a call that has just one, after the call's end. The stream's first
// Recv gave first and err.
func (call *clientCall) only(ctx context.Context, first *core.Received, err error) (received, error) {
	reply, err := call.firstOf(ctx, first, err)
	if errors.Is(err, io.EOF) && call.end == io.EOF { //nolint:errorlint // a status may wrap io.EOF, and the end never does
		return reply, errorf(codes.Internal, "%s ended without a reply; the two ends may disagree on its schema", call.method.Name)
	} else if err != nil {
		return reply, err
	}
	extra, err := call.next(ctx)
	if err == io.EOF { //nolint:errorlint // it is never wrapped
		return reply, nil
	}
	if err == nil {
		err = errorf(codes.Internal, "%s sent several replies; the two ends may disagree on its schema", call.method.Name)
	}
	extra.buffer.Release()
	reply.buffer.Release()
	return received{}, err
}

// decoded is a reply. A stub that takes a table has no value.
type decoded struct {
	table serde.Table
	value any
}

// decode makes the reply in call.input the caller's. It leaves the result in call.value, or in
// the input's table.
func (call *clientCall) decode(codec Codec) (err error) {
	in, lease := &call.input, call.options.lease
	in.into, in.places, in.lent, in.borrowed = call.options.into, call.options.places, lease != nil, false
	call.value, err = in.decode(codec)
	if err != nil {
		in.table, call.value = serde.Table{}, nil
		return malformedReply(call.method, err)
	}
	if lease != nil {
		lease.hold(in.buffer)
	}
	in.received = received{}
	return nil
}

// openReply verifies a FlatBuffer that belongs to the garbage collector.
func openReply(m *Method, head, body []byte) (serde.Table, error) {
	in := Input{received: received{head: head, body: body}}
	if _, err := (*tableCodec)(m.Reply).Decode(&in); err != nil {
		return serde.Table{}, malformedReply(m, err)
	}
	return in.table, nil
}

func malformedReply(m *Method, err error) error {
	return codecError(err, codes.Internal, "the reply of %s is malformed", m.Name)
}

// firstHeader waits for the server's first word. Its metadata is nil if that was the status.
func (call *clientCall) firstHeader() (h header, ok bool) {
	b := call.stream.Header()
	if b == nil || h.receive(b, call.conn.cfg.limits.MaxMetadata) != nil {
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

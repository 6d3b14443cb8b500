package rpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// Call makes a unary call. Generated clients use it.
func Call[Reply serde.View](ctx context.Context, c Caller, m *Method, req serde.Message, opts ...CallOption) (Reply, error) {
	options := merge(opts)
	if err := options.check(m); err != nil {
		return Reply{}, err
	}
	if len(c.configuration().unary) == 0 {
		t, err := c.call(ctx, m, req, options)
		return Reply(t), err
	}
	return unbox[Reply](interceptedCall(c, m, box[Reply], options)(ctx, req))
}

func interceptedCall(c Caller, m *Method, view func(serde.Table) any, options CallOption) UnaryNext {
	return chainUnary(c.configuration().unary, m, func(ctx context.Context, boxed any) (any, error) {
		req, err := unboxMessage(boxed, nil)
		if err != nil {
			return nil, err
		}
		t, err := c.call(ctx, m, req, options)
		if err != nil {
			return nil, err
		}
		return view(t), nil
	})
}

// A clientCall is what a connection keeps of a call of any kind.
type clientCall struct {
	conn    *Conn
	method  *Method
	options CallOption
	in      inbox

	// The connection's mu guards these while the call is in it.
	header, trailer metadata.MD
	answered        bool
	stream          *clientStream // nil for a unary call
}

var unaryCalls = sync.Pool{New: func() any { return &clientCall{in: inbox{ready: make(chan struct{}, 1)}} }}

func (c *Conn) call(ctx context.Context, m *Method, req serde.Message, options CallOption) (serde.Table, error) {
	call := unaryCalls.Get().(*clientCall)
	call.method, call.options = m, options
	p, err := call.open(ctx, c, header{hasBody: true, last: true}, req)
	var reply delivery
	if err == nil {
		p.out.Into = options.into
		lent := p.send(c.transport, call.in.id, transports.Open)
		if reply, err = call.takeOnly(ctx); err != nil && options.into != nil {
			c.transport.Detach(&transports.Outgoing{Stream: call.in.id}) // after the reset, it stops the landing
		}
		if lent {
			p.reclaim(c.transport)
		}
	}
	// Only now may the lease let go of its last reply: req could refer to it.
	t, err := call.accept(reply, err)
	call.conn, call.options, call.header, call.trailer, call.answered = nil, CallOption{}, nil, nil, false
	call.in.conn, call.in.end = nil, nil
	unaryCalls.Put(call)
	return t, err
}

// open encodes the call's first message and adds the call to c.
func (call *clientCall) open(ctx context.Context, c *Conn, h header, req serde.Message) (*parcel, error) {
	if ctx.Err() != nil {
		return nil, &unexecuted{error: contextError(ctx)}
	}
	if foreign := call.options.foreign; foreign != nil {
		var err error
		if ctx, err = foreign.Prepare(ctx, c.Info()); err != nil {
			return nil, &unexecuted{error: err}
		}
	}
	// Only an interceptor can observe a call.
	if len(c.cfg.unary)+len(c.cfg.streams) > 0 {
		c.link.Carry(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok {
		if h.timeout = time.Until(deadline); h.timeout <= 0 {
			return nil, &unexecuted{error: &localError{codes.DeadlineExceeded, context.DeadlineExceeded}}
		}
	}
	h.metadata, _ = metadata.FromOutgoingContext(ctx)
	p, err := newParcel(&h, call.method.Name, req, c.peerLimit)
	if err != nil {
		return nil, &unexecuted{error: err}
	}
	if err := c.add(call); err != nil {
		p.release()
		return nil, err
	}
	p.out.Borrow = call.options.lease != nil
	return p, nil
}

// receive takes a message from the server, under the connection's mu.
func (call *clientCall) receive(m *transports.Message) {
	c, closes := call.conn, m.Flags&transports.Close != 0
	var h header
	var end error
	if m.Oversize > 0 {
		end = tooLarge(m.Oversize, c.cfg.maxMessage())
	} else if err := h.parse(m.Header); err != nil {
		h.hasBody, end = false, &localError{codes.Internal, err}
	} else if err := c.cfg.checkMetadata(&h); err != nil {
		h, end = header{}, err
	} else if closes {
		if call.trailer, end = h.trailer, io.EOF; h.status != nil {
			end = h.failure()
		}
	}
	if !call.answered {
		call.header = h.metadata
		call.answer()
	}
	d := deliveryOf(m, h.head)
	if end != nil {
		if c.remove(m.Stream); !closes {
			c.transport.Reset(m.Stream)
		}
		// A caller that never reads the rest must not hold up the connection.
		if d.settle(c.transport); call.stream != nil {
			call.in.settle()
		}
	}
	call.in.put(d, h.hasBody, end) // after this, a unary call may be reused
}

func (call *clientCall) answer() {
	if call.answered = true; call.stream != nil {
		close(call.stream.answered)
	}
}

// ending is called, under the connection's mu, when the call leaves it.
func (call *clientCall) ending() {
	if !call.answered {
		call.answer()
	}
	// Borrowed replies that are never read go back when the context ends.
	if call.options.lease == nil {
		call.stopWatching()
	}
}

func (call *clientCall) stopWatching() {
	if call.stream != nil && call.stream.unwatch != nil {
		call.stream.unwatch()
	}
}

// abort ends the call from this side, with err.
func (call *clientCall) abort(err error) {
	c := call.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.remove(call.in.id) {
		c.transport.Reset(call.in.id)
	}
	call.stopWatching()
	call.in.abort(err)
}

// takeOnly waits for the reply of a call that has just one, and for its end.
func (call *clientCall) takeOnly(ctx context.Context) (delivery, error) {
	reply, err := call.in.take(ctx)
	if errors.Is(err, io.EOF) {
		err = errorf(codes.Internal, "%s ended without a reply; the two ends may disagree on its schema", call.method.Name)
	} else if err == nil {
		var extra delivery
		if extra, err = call.in.take(ctx); errors.Is(err, io.EOF) {
			return reply, nil
		} else if err == nil {
			err = errorf(codes.Internal, "%s sent several replies; the two ends may disagree on its schema", call.method.Name)
		}
		extra.release(call.in.conn)
		reply.release(call.in.conn)
	}
	call.abort(err)
	return delivery{}, err
}

// accept hands the caller a call's only reply, and its metadata.
func (call *clientCall) accept(reply delivery, err error) (t serde.Table, _ error) {
	call.report()
	if err != nil {
		return t, err
	}
	return call.verify(reply)
}

// verify checks a reply and makes it the caller's.
func (call *clientCall) verify(reply delivery) (t serde.Table, err error) {
	if foreign := call.options.foreign; foreign != nil {
		foreign.Reply = reply.Whole()
	} else if t, err = openReply(call.method, &reply.Message, call.options.into); err != nil {
		reply.release(call.in.conn)
		return t, err
	}
	reply.settle(call.in.conn)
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

// report fills in the Header and Trailer options of a call that has ended.
func (call *clientCall) report() {
	if md := call.options.header; md != nil {
		*md = call.header
	}
	if md := call.options.trailer; md != nil {
		*md = call.trailer
	}
}

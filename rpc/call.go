package rpc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A clientCall is what a connection keeps of a call of any kind.
type clientCall struct {
	conn    *Conn
	method  *Method
	options CallOption
	// A unary call leaves the queue of in alone, and has its reply in only. The
	// connection's mu guards that and in.end, until in.ready is signalled.
	in   inbox
	only delivery
	// gotOnly says that only is set.
	gotOnly bool

	// The connection's mu guards these while the call is in it.
	header, trailer metadata.MD
	answered        bool
	stream          *clientStream // nil for a unary call
}

// open encodes the call's first message and adds the call to c.
func (call *clientCall) open(ctx context.Context, c *Conn, h *header, req serde.Message) (*parcel, error) {
	if ctx.Err() != nil {
		return nil, &unexecuted{error: contextError(ctx)}
	}
	if foreign := call.options.foreign; foreign != nil {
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
		if h.timeout = time.Until(deadline); h.timeout <= 0 {
			return nil, &unexecuted{error: &localError{codes.DeadlineExceeded, context.DeadlineExceeded}}
		}
	}
	h.metadata, _ = metadata.FromOutgoingContext(ctx)
	p, err := newParcel(h, call.method.Name, req, c.peerLimit)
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
	if closes && call.stream == nil && !call.answered && isPlainReply(m) {
		call.receivePlain(m)
		return
	}
	var h header
	var end error
	if m.Oversize > 0 {
		end = tooLarge(m.Oversize, c.cfg.maxMessage())
	} else if err := h.parse(m.Header); err != nil {
		h.hasBody, end = false, &localError{codes.Internal, err}
	} else if err := c.cfg.checkMetadata(&h); err != nil {
		h, end = header{}, err
	} else if closes {
		call.trailer, end = h.trailer, io.EOF
		if call.wantsMetadata() {
			call.trailer = orEmpty(h.trailer)
		}
		if h.status != nil {
			end = h.failure()
		}
	}
	if call.gotOnly && h.hasBody {
		h.hasBody, end = false, call.severalReplies()
	}
	if !call.answered {
		call.header = h.metadata
		if call.wantsMetadata() && (h.hasBody || end == nil) {
			call.header = orEmpty(h.metadata)
		}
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
	call.put(d, h.hasBody, end)
}

// put is inbox.put for a call of any kind, under the connection's mu.
func (call *clientCall) put(d delivery, hasBody bool, end error) {
	if call.stream != nil {
		call.in.put(d, hasBody, end)
		return
	}
	if hasBody {
		call.only, call.gotOnly = d, true
	} else {
		d.release(call.in.conn)
	}
	if call.in.end = end; end != nil {
		signal(call.in.ready) // after this, the call may be reused
	}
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

// takeOnly waits for the reply of a stream that has just one, and for its end.
func (call *clientCall) takeOnly(ctx context.Context) (delivery, error) {
	reply, err := call.in.take(ctx)
	if errors.Is(err, io.EOF) {
		err = call.noReply()
	} else if err == nil {
		var extra delivery
		if extra, err = call.in.take(ctx); errors.Is(err, io.EOF) {
			return reply, nil
		} else if err == nil {
			err = call.severalReplies()
		}
		extra.release(call.in.conn)
		reply.release(call.in.conn)
	}
	call.abort(err)
	return delivery{}, err
}

func (call *clientCall) noReply() error {
	return errorf(codes.Internal, "%s ended without a reply; the two ends may disagree on its schema", call.method.Name)
}

func (call *clientCall) severalReplies() error {
	return errorf(codes.Internal, "%s sent several replies; the two ends may disagree on its schema", call.method.Name)
}

// accept hands the caller a call's only reply, and its metadata.
func (call *clientCall) accept(reply *delivery, err error) (t serde.Table, _ error) {
	call.report()
	if err != nil {
		return t, err
	}
	return call.verify(reply)
}

// verify checks a reply and makes it the caller's.
func (call *clientCall) verify(reply *delivery) (t serde.Table, err error) {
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

// wantsMetadata reports whether the caller can ask for the header or the trailer.
func (call *clientCall) wantsMetadata() bool {
	return call.stream != nil || call.options.header != nil || call.options.trailer != nil
}

// report fills in the Header and Trailer options of a call that has ended.
func (call *clientCall) report() {
	if !call.wantsMetadata() {
		return
	}
	header, trailer := call.header, call.trailer
	if call.gotOnly { // a plain reply leaves them nil
		header, trailer = orEmpty(header), orEmpty(trailer)
	}
	if md := call.options.header; md != nil {
		*md = header
	}
	if md := call.options.trailer; md != nil {
		*md = trailer
	}
}

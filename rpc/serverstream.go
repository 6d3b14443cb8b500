package rpc

import (
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	grpcmem "google.golang.org/grpc/mem"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A ServerStream is a server's streaming call as interceptors see it. Its methods
// are those of [Receiver] and [Sender].
type ServerStream interface {
	Recv() (req any, err error)
	Send(reply any) error
}

type serverStream struct {
	ctx  *callContext
	view func(serde.Table) any
	in   inbox
	out  outbox
	// replies is the method's, and booking the call's.
	replies *replyGauge
	booking booking
	// only is the reply of a method that has just one. It passes through Send for
	// interceptors to see, and leaves with the status.
	only serde.Message
	// tookOnly says that the request of a method that has just one has been taken.
	tookOnly bool

	// mu guards held, the request that Recv last returned, against a
	// handler that returns while a goroutine of its own is in Recv.
	mu    sync.Mutex
	held  delivery
	ended bool
	// failure is why a message was lost. It ends the call, whatever the handler
	// returns, so that the client cannot take a stream with a gap for a whole one.
	failure error
}

var errCallEnded = errorf(codes.Canceled, "the call's handler has returned")

func newServerStream(call *serverCall) *serverStream {
	s := &serverStream{ctx: call.ctx, view: call.route.view, replies: &call.route.replies}
	s.in.conn, s.in.id, s.in.ready = call.conn.transport, call.id, make(chan struct{}, 1)
	s.out.init(call.conn.transport, call.id)
	call.ctx.state().stream = s
	return s
}

func (s *serverStream) Recv() (any, error) {
	t, body, err := s.recv()
	switch {
	case err != nil:
		return nil, err
	case s.view == nil:
		return body, nil // for gRPC's stubs to decode
	}
	return s.view(t), nil
}

func (s *serverStream) recv() (t serde.Table, body []byte, err error) {
	s.mu.Lock()
	s.ctx.borrowed.Store(nil)
	s.held.release(s.in.conn)
	s.mu.Unlock()
	if s.ctx.Err() != nil {
		return t, nil, s.interruption()
	}
	request, err := s.take()
	if s.mayAnswer(err) && !s.ctx.conn.replies.bookForStream(s) {
		request.release(s.in.conn)
		s.ctx.cancel()
		return t, nil, s.interruption()
	}
	switch {
	case err == nil:
	case err == io.EOF: //nolint:errorlint // it is never wrapped
		return t, nil, err
	case s.ctx.Err() != nil:
		return t, nil, s.interruption()
	default:
		return t, nil, s.fail(err)
	}
	if t, err = s.hold(&request); err != nil {
		return t, nil, s.fail(err)
	}
	return t, request.Body, nil
}

// take returns the next request. The only one of its method waits for the stream's end,
// so that no handler runs for a client that sends none or several.
func (s *serverStream) take() (delivery, error) {
	m := s.ctx.method
	if m.ClientStreams || s.tookOnly {
		return s.in.take(s.ctx)
	}
	s.tookOnly = true
	request, err := s.in.take(s.ctx)
	if errors.Is(err, io.EOF) {
		return request, badRequest(m, "the call has no request")
	} else if err != nil {
		return request, err
	}
	size := int64(len(request.Body))
	s.ctx.conn.replies.pinned.Add(size)
	extra, err := s.in.take(s.ctx)
	s.ctx.conn.replies.unpin(size)
	switch {
	case errors.Is(err, io.EOF):
		return request, nil
	case err == nil:
		extra.release(s.in.conn)
		err = badRequest(m, "%s takes one request, not several; the two ends disagree on its schema", m.Name)
	}
	request.release(s.in.conn)
	return delivery{}, err
}

// mayAnswer reports whether a reply may follow what a stream of requests gave: any
// request if replies are streamed too, and otherwise its end.
func (s *serverStream) mayAnswer(err error) bool {
	m := s.ctx.method
	return m.ClientStreams && (m.ServerStreams && err == nil || !m.ServerStreams && errors.Is(err, io.EOF))
}

// hold checks a request, and makes it the current one.
func (s *serverStream) hold(request *delivery) (serde.Table, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		request.release(s.in.conn)
		return serde.Table{}, errCallEnded
	}
	t, err := verifyRequest(s.ctx, request)
	// A request goes on counting against the server's memory if it is borrowed, or if it
	// is large and the only one, which the handler is sure to keep.
	if s.held = *request; request.Buffer == nil && (s.ctx.method.ClientStreams || len(request.Body) <= replyCost) {
		s.held.release(s.in.conn)
	}
	return t, err
}

func (s *serverStream) Send(reply any) error {
	msg, err := unboxMessage(reply, nil)
	if err != nil {
		return s.fail(err)
	}
	if !s.ctx.method.ServerStreams {
		return s.keepOnly(msg)
	}
	if !s.out.waitForRoom(s.ctx) || s.ctx.Err() != nil {
		return s.interruption()
	}
	return s.send(true, msg)
}

// keepOnly encodes the only reply, since its memory is the caller's again after Send.
func (s *serverStream) keepOnly(msg serde.Message) error {
	if s.only = msg; s.ctx.lendsReply() {
		return nil
	}
	p, err := newParcel(&header{hasBody: true}, "", msg, s.ctx.conn.peerLimit)
	if err != nil {
		return s.fail(err)
	}
	defer p.release()
	var h header
	_ = h.parse(p.out.Header) // it has just been made
	body := grpcmem.SliceBuffer(slices.Concat(append([][]byte{h.head}, p.out.Body...)...))
	s.only = &bridge.Message{Marshal: func() (grpcmem.BufferSlice, error) { return grpcmem.BufferSlice{body}, nil }}
	return nil
}

// send sends a message, with the header metadata if that has not gone yet.
func (s *serverStream) send(hasBody bool, msg serde.Message) error {
	state := s.ctx.state()
	state.mu.Lock()
	p, err := newParcel(&header{hasBody: hasBody, metadata: state.unsentHeader()}, "", msg, s.ctx.conn.peerLimit)
	if err == nil {
		state.headerFinal, state.headerSent = true, true
	}
	state.mu.Unlock()
	if err != nil {
		return s.fail(err)
	}
	if !s.ctx.conn.replies.take(p, s.replies, &s.booking, true, s.ctx.Done) {
		p.release()
		s.ctx.cancel() // the connection's end may not have reached it yet
		return s.interruption()
	}
	s.out.send(s.ctx, p, 0)
	return nil
}

// fail makes err the call's status, stops the handler, and returns err.
func (s *serverStream) fail(err error) error {
	s.mu.Lock()
	if s.failure == nil {
		s.failure = err
	}
	s.mu.Unlock()
	s.ctx.cancel()
	return err
}

// interruption says why the call's context is done.
func (s *serverStream) interruption() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return s.failure
	}
	return contextError(s.ctx)
}

// end drops the requests that were not read, and returns the last that was.
func (s *serverStream) end() (held delivery, failure error) {
	s.in.abort(errCallEnded)
	s.mu.Lock()
	defer s.mu.Unlock()
	held, s.held, s.ended = s.held, delivery{}, true
	return held, s.failure
}

package rpc

import (
	"sync"

	"google.golang.org/grpc/codes"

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

	// mu guards held, the borrowed request that Recv last returned, against a
	// handler that returns while a goroutine of its own is in Recv.
	mu    sync.Mutex
	held  delivery
	ended bool
}

var errCallEnded = errorf(codes.Canceled, "the call's handler has returned")

func newServerStream(call *serverCall) *serverStream {
	s := &serverStream{ctx: call.ctx, view: call.route.view}
	s.in.conn, s.in.id, s.in.ready = call.conn.transport, call.id, make(chan struct{}, 1)
	s.out.init(call.conn.transport, call.id)
	call.ctx.state().stream = s
	return s
}

func (s *serverStream) Recv() (any, error) {
	t, err := s.recv()
	if err != nil {
		return nil, err
	}
	return s.view(t), nil
}

func (s *serverStream) recv() (serde.Table, error) {
	s.mu.Lock()
	s.ctx.borrowed.Store(nil)
	s.held.release(s.in.conn)
	s.mu.Unlock()
	if s.ctx.Err() != nil {
		return serde.Table{}, contextError(s.ctx)
	}
	request, err := s.in.take(s.ctx)
	if err != nil {
		return serde.Table{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		request.release(s.in.conn)
		return serde.Table{}, errCallEnded
	}
	// Only a borrowed request goes on counting against the server's memory.
	if s.held = request; request.buffer == nil {
		s.held.release(s.in.conn)
	}
	return verifyRequest(s.ctx, &request)
}

func (s *serverStream) Send(reply any) error {
	msg, err := unboxMessage(reply, nil)
	if err != nil {
		return err
	}
	if !s.out.waitForRoom(s.ctx) || s.ctx.Err() != nil {
		return contextError(s.ctx)
	}
	return s.send(true, msg)
}

// send sends a message, with the header metadata if that has not gone yet.
func (s *serverStream) send(hasBody bool, msg serde.Message) error {
	state := s.ctx.state()
	state.mu.Lock()
	p, err := newParcel(&header{hasBody: hasBody, metadata: state.header}, "", msg, s.ctx.conn.peerLimit)
	if err == nil {
		state.header, state.headerSent = nil, true
	}
	state.mu.Unlock()
	if err == nil {
		s.out.send(s.ctx, p, 0)
	}
	return err
}

// end drops the requests that were not read, and returns the last that was.
func (s *serverStream) end() delivery {
	s.in.abort(errCallEnded)
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.held
	s.held, s.ended = delivery{}, true
	return held
}

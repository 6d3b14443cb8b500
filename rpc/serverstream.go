package rpc

import (
	"cmp"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
)

// A ServerStream is a server's streaming call as interceptors see it. Its methods
// are those of [Receiver] and [Sender].
type ServerStream interface {
	Recv() (req any, err error)
	Send(reply any) error
}

type serverStream struct {
	ctx    *callContext
	stream *core.Stream
	codec  Codec
	// bare is as on its route.
	bare bool
	// tookOnly says that the request of a method that has just one has been taken.
	tookOnly bool
	// pastHeader spares Send the lock of the header's state.
	pastHeader bool

	// mu guards the rest against a handler that returns while a goroutine of its own goes on.
	mu sync.Mutex
	// held is the request that Recv last returned.
	held Input
	// only is the reply of a method that has just one. It passes through Send for
	// interceptors to see, and leaves with the status.
	only  *core.Message
	ended bool
	// failure is why a message was lost. It ends the call, whatever the handler
	// returns, so that the client cannot take a stream with a gap for a whole one.
	failure error
}

var errCallEnded = errorf(codes.Canceled, "the call's handler has returned")

func newServerStream(call *serverCall) *serverStream {
	s := &serverStream{ctx: call.ctx, stream: &call.stream, codec: call.route.Codec, bare: call.route.bare}
	call.ctx.state().stream = s
	return s
}

func (s *serverStream) with(codec Codec) ServerStream {
	s.codec = codec
	return s
}

func (s *serverStream) Recv() (any, error) {
	req, err := s.recv(s.codec)
	return req.value, err
}

func (s *serverStream) recv(codec Codec) (t decoded, err error) {
	s.mu.Lock()
	if s.held.buffer != nil {
		s.ctx.borrowed.Store(nil)
		s.held.buffer.Release()
	}
	s.held = Input{}
	s.mu.Unlock()
	if s.ctx.Err() != nil {
		return t, s.interruption()
	}
	request, err := s.take()
	if err == nil {
		t, err = s.hold(codec, request)
	}
	switch {
	case err == nil:
		return t, nil
	case err == io.EOF: //nolint:errorlint // it is never wrapped
		return t, err
	case s.ctx.Err() != nil:
		return t, s.interruption()
	}
	return t, s.fail(err)
}

// next returns the next message that has a request.
func (s *serverStream) next() (received, error) {
	for {
		var r core.Received
		var h header
		switch err := s.stream.Recv(&r, s.ctx.Done()); {
		case err == io.EOF: //nolint:errorlint // it is never wrapped
			return received{}, err
		case err != nil:
			return received{}, s.interruption()
		}
		err := h.parse(r.Header, s.ctx.conn.server.cfg.limits.MaxMetadata)
		if err == nil && h.hasBody {
			return received{h.head, r.Body, r.Buffer}, nil
		}
		r.Buffer.Release()
		if err != nil {
			return received{}, &localError{codes.InvalidArgument, err}
		}
	}
}

// take returns the next request. The only one of its method waits for the stream's end,
// so that no handler runs for a client that sends none or several.
func (s *serverStream) take() (received, error) {
	m := s.ctx.method
	if m.ClientStreams || s.tookOnly {
		return s.next()
	}
	s.tookOnly = true
	request, err := s.next()
	if errors.Is(err, io.EOF) {
		return request, badRequest(m, "the call has no request")
	} else if err != nil {
		return request, err
	}
	extra, err := s.next()
	switch {
	case errors.Is(err, io.EOF):
		return request, nil
	case err == nil:
		extra.buffer.Release()
		err = badRequest(m, "%s takes one request, not several; the two ends disagree on its schema", m.Name)
	}
	request.buffer.Release()
	return received{}, err
}

// hold decodes a request, and makes it the current one.
func (s *serverStream) hold(codec Codec, request received) (decoded, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		request.buffer.Release()
		return decoded{}, errCallEnded
	}
	s.held.received = request
	value, err := s.held.decodeRequest(s.ctx, codec)
	return decoded{s.held.table, value}, err
}

func (s *serverStream) Send(reply any) error {
	switch {
	case !s.ctx.method.ServerStreams:
		return s.keepOnly(reply)
	case s.ctx.Err() != nil:
		return s.interruption()
	}
	m, err := encode(nil, "", s.codec, reply, s.ctx.conn.peer)
	if err != nil {
		return s.fail(err)
	}
	if !s.pastHeader {
		s.pastHeader = true
		if err := s.sendHeader(); err != nil {
			m.Free()
			return err
		}
	}
	if s.stream.Send(m, false, s.ctx.Done()) != nil {
		return s.interruption()
	}
	return nil
}

// keepOnly encodes the only reply, since its memory is the caller's again after Send.
func (s *serverStream) keepOnly(reply any) error {
	m := core.NewMessage()
	if err := encodeBody(m, s.codec, reply, s.ctx.conn.peer); err != nil {
		m.Free()
		return s.fail(err)
	}
	if m.Refers && !s.ctx.lendsReply(nil, s.bare) {
		m.Own(nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		m, s.only = s.only, m
	}
	if m != nil {
		m.Free()
	}
	return nil
}

// sendHeader sends the header metadata, unless that has gone or there is none.
func (s *serverStream) sendHeader() error {
	state := s.ctx.state()
	state.mu.Lock()
	md := state.unsentHeader()
	state.headerFinal, state.headerSent = true, true
	state.mu.Unlock()
	if md == nil {
		return nil
	}
	m, err := encode(&header{metadata: md}, "", nil, nil, s.ctx.conn.peer)
	if err != nil {
		return s.fail(err)
	}
	s.stream.SendHeader(m)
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

// interruption says why the call has ended.
func (s *serverStream) interruption() error {
	<-s.ctx.Done() // a reset just before the deadline waits for that
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return s.failure
	}
	return contextError(s.ctx)
}

// end takes the error of a handler that has returned. It returns the call's and, if there is none,
// the only reply. The request that was read last goes to held.
func (s *serverStream) end(held *received, err error) (only *core.Message, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.method.streams() {
		*held = s.held.received
	}
	only, err = s.only, cmp.Or(s.failure, err)
	s.held, s.only, s.ended = Input{}, nil, true
	if only != nil && err != nil {
		only.Free()
		return nil, err
	}
	return only, err
}

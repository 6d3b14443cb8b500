package rpc

import (
	"context"

	"github.com/verbatim-rpc/verbatim/internal/attempts"
)

// interceptUnary wraps one call in a client's interceptors, which may try it several times.
func (c *dialConfig) interceptUnary(m *Method, try UnaryNext) UnaryNext {
	if len(c.unary) == 0 {
		return try
	}
	return func(ctx context.Context, req any) (any, error) {
		var tries attempts.Counter
		reply, err := chainUnary(c.unary, m, func(ctx context.Context, req any) (any, error) {
			tries.Begin()
			reply, err := try(ctx, req)
			return reply, tries.End(err)
		})(ctx, req)
		return reply, tries.Judge(err)
	}
}

// interceptStream is interceptUnary for a streaming call.
func (c *dialConfig) interceptStream(m *Method, try StreamClientNext) StreamClientNext {
	if len(c.streams) == 0 {
		return try
	}
	return func(ctx context.Context) (ClientStream, error) {
		tries := new(attempts.Counter)
		s, err := chainClientStream(c.streams, m, func(ctx context.Context) (ClientStream, error) {
			tries.Begin()
			s, err := try(ctx)
			if err != nil {
				return nil, tries.End(err)
			}
			return &judgedStream{s, tries.Stream()}, nil
		})(ctx)
		if err != nil {
			return nil, tries.Judge(err)
		}
		return &judgedStream{s, tries.Judge}, nil
	}
}

// A judgedStream is one attempt at a streaming call, or the call as interceptors return it.
type judgedStream struct {
	ClientStream
	judge func(error) error
}

func (s *judgedStream) Send(req any) error { return s.judge(s.ClientStream.Send(req)) }

func (s *judgedStream) Recv() (any, error) {
	reply, err := s.ClientStream.Recv()
	return reply, s.judge(err)
}

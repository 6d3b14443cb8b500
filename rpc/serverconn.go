package rpc

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
)

// drainLinger is how long a draining server waits, after its last reply, for the
// client to close the connection and so confirm that the replies arrived.
const drainLinger = 5 * time.Second

// A serverConn is a server's end of a connection.
type serverConn struct {
	server *Server
	core   *core.Conn
	peer   transports.Limits
	link   *observe.Link
	// values is what the contexts of calls derive from. It is never cancelled.
	values context.Context
	// contexts is used by accept alone.
	contexts contextSlab
	// member is set if the client is a group's sender.
	member *member
	// claimed holds the name of the group that the client may write to, if any.
	claimed *atomic.Value
}

func newServerConn(s *Server, link transports.Link, info transports.Info) (c *serverConn, err error) {
	c = &serverConn{server: s, peer: info.PeerLimits, claimed: new(atomic.Value)}
	c.core, err = core.New(link, core.Config{
		Info: info, Limits: s.cfg.limits, Account: s.cfg.account, Borrow: s.cfg.borrow, TimeCalls: s.cfg.timeCalls,
		Accept: c.accept, Done: func() { s.forget(c) },
	})
	if err != nil {
		return nil, err
	}
	c.link = observe.NewLink(c.core)
	// A gRPC call always has metadata, and many interceptors take its lack for an error.
	values := metadata.NewIncomingContext(context.Background(), nil)
	c.values = peer.NewContext(values, grpcmeta.Peer(info.Peer, info.Local, info.TLS, info.Sealed))
	return c, nil
}

// accept finds a new call's handler, or refuses the call.
func (c *serverConn) accept(encoded []byte, end bool, open int) (*core.Stream, *core.Message) {
	var h header
	r, err := c.route(&h, encoded)
	if r == nil {
		if s := c.acceptGroup(h.method); s != nil {
			return s, nil
		}
	}
	if limit := c.server.cfg.maxCalls; err == nil && open >= limit {
		err = errorf(codes.ResourceExhausted, "the connection has %d calls in progress, which is the server's rpc.MaxConcurrentCalls", limit)
	}
	if err != nil {
		return nil, encodeFailure(err, true)
	}
	call := serverCalls.Get().(*serverCall)
	call.conn, call.route, call.ctx, call.request.head = c, r, c.contexts.next(c, r.Method, &h), h.head
	// A proxy that knows no schema opens a stream for a unary method too.
	s := &call.stream
	s.Unary = h.hasBody && end && !r.Method.streams()
	s.Method, s.Borrow = r.Method.Name, r.copies()
	s.KeepsRequest = !s.Unary && !r.Method.ClientStreams
	if h.metadata != nil {
		s.Extra = metadataSize(h.metadata)
	}
	return s, nil
}

func (c *serverConn) route(h *header, encoded []byte) (*route, error) {
	if err := h.receive(encoded, c.server.cfg.limits.MaxMetadata); err != nil {
		return nil, withCode(codes.InvalidArgument, err)
	}
	r := (*c.server.routes.Load())[string(h.method)]
	if r == nil {
		return nil, errorf(codes.Unimplemented, "the server has no method %.200q; register its service there", h.method)
	}
	return r, nil
}

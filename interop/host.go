package interop

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A hostedCall makes package rpc's functions for handlers work over HTTP/2.
type hostedCall struct {
	ctx    context.Context
	method *rpc.Method

	mu sync.Mutex
	// released says that gRPC has finished with the reply.
	released   bool
	afterReply []func()
}

func host(ctx context.Context, m *rpc.Method) (context.Context, *hostedCall) {
	c := &hostedCall{ctx: ctx, method: m}
	return bridge.WithHost(ctx, c), c
}

func (c *hostedCall) SetHeader(md metadata.MD) error  { return grpc.SetHeader(c.ctx, md) }
func (c *hostedCall) SendHeader(md metadata.MD) error { return grpc.SendHeader(c.ctx, md) }
func (c *hostedCall) SetTrailer(md metadata.MD) error { return grpc.SetTrailer(c.ctx, md) }
func (c *hostedCall) Method() any                     { return c.method }

func (c *hostedCall) Info() transports.Info {
	info := transports.Info{Transport: "grpc"}
	if p, ok := peer.FromContext(c.ctx); ok {
		info.Peer, info.Local = p.Addr, p.LocalAddr
		if auth, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			info.TLS, info.Sealed = &auth.State, true
		}
	}
	return info
}

func (c *hostedCall) AfterReply(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released {
		go f()
	} else {
		c.afterReply = append(c.afterReply, f)
	}
}

// awaited reports whether the handler has promised, through AfterReply, to leave its
// reply's memory alone.
func (c *hostedCall) awaited() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.afterReply) > 0
}

func (c *hostedCall) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if funcs := c.afterReply; len(funcs) > 0 {
		go func() {
			for _, f := range funcs {
				f()
			}
		}()
	}
	c.released, c.afterReply = true, nil
}

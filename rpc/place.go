package rpc

import (
	"context"
	"log/slog"
	"runtime/debug"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A Placer says where payloads land, message by message. Its methods are called from any goroutine,
// and while the connection's other messages wait. So they must be quick, and must not call this
// package, nor take a lock that is held around such a call.
type Placer interface {
	// Place returns memory for a payload that is not empty, or nil to leave that to Verbatim.
	Place(Payload) []byte
	// Discard gives back memory from Place whose message will not be delivered: to a handler,
	// or by a call or a Recv. Nothing writes to it any more. A panic in Place fails the call, but
	// here no call is left to fail, and so one ends the process.
	Discard([]byte)
}

// A Payload is a (payload) field that is on its way.
type Payload struct {
	// Context is that of the handler at a server. No interceptor has seen its call yet.
	Context context.Context
	// Message is the verified rest of its message, which converts to the view of Type. It
	// is valid until Place returns, and its payloads may read as empty.
	Type    *serde.Type
	Message serde.Table
	// Field is its name in the schema, and Size is in bytes.
	Field string
	Size  int
}

// Place has p say where the payloads of a call's replies land.
func Place(p Placer) CallOption {
	return CallOption{places: &places{placer: p, ctx: context.Background()}}
}

// PlaceRequests has p say where the payloads of a server's requests land.
func PlaceRequests(p Placer) ServerOption {
	return serverOption(func(c *serverConfig) { c.placer = p })
}

// places is what a receiver has said about payloads, besides the first buffer of Into.
type places struct {
	more   [][]byte
	placer Placer
	ctx    context.Context
	// At a server, each request has its own places, and placed is what placer gave for it.
	serving bool
	placed  [][]byte
}

func (c *callContext) places() *places {
	if t := c.method.Request; t == nil || !t.HasPayload || c.conn.server.cfg.placer == nil {
		return nil
	}
	return &places{placer: c.conn.server.cfg.placer, ctx: c, serving: true}
}

// ask returns the placer's memory for a payload, or nil. A panic could otherwise end the poller.
func (p *places) ask(t *serde.Type, message serde.Table, f *serde.Field, size int) (into []byte, err error) {
	if p == nil || p.placer == nil {
		return nil, nil
	}
	defer func() {
		if v := recover(); v != nil {
			p.logger().Error("rpc: a Placer panicked", "type", t.Name, "field", f.Name, "panic", v, "stack", string(debug.Stack()))
			err = errorf(codes.Internal, "the rpc.Placer panicked at the field %s of %s; the receiver's log has the details", f.Name, t.Name)
		}
	}()
	return p.placer.Place(Payload{Context: p.ctx, Type: t, Message: message, Field: f.Name, Size: size}), nil
}

func (p *places) logger() *slog.Logger {
	if call, ok := p.ctx.(*callContext); ok {
		return call.conn.server.logger()
	}
	return slog.Default()
}

// discardUnlessClaimed is for a request that interceptors may keep from its handler.
func (p *places) discardUnlessClaimed(call *callContext) {
	call.atEnd(func(error) {
		if !call.state().claimed.Swap(true) {
			for _, b := range p.placed {
				p.placer.Discard(b)
			}
		}
	})
}

// claimPayloads says that a handler has its request. c may be nil.
func (c *callContext) claimPayloads() {
	if c != nil && c.more.Load() != nil {
		c.more.Load().claimed.Store(true)
	}
}

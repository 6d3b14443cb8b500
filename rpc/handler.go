package rpc

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports"
)

// The functions here are for handlers, and take a handler's context or one
// derived from it.

func callOf(ctx context.Context) *callContext {
	call, _ := ctx.Value(callKey{}).(*callContext)
	return call
}

// AfterReply has f called, on another goroutine, once the call's reply has been
// sent or never will be. The reply is then sent from where it lies, and not copied as
// the handler returns, so the bytes that it refers to must not change until f is called.
// If ctx is not a handler's there is no reply to wait for.
//
// Give a pooled buffer back in f, and not in a deferred call: Go runs that just before
// the handler returns, and so before even the copy is made.
//
// An interceptor may call it too, which does not spare the copy.
func AfterReply(ctx context.Context, f func()) {
	call := callOf(ctx)
	if call == nil {
		go f()
		return
	}
	if own, ok := ctx.Value(handlerKey{}).(*handlerContext); ok && own.call == call {
		own.lends.Store(true)
	}
	state := call.state()
	state.mu.Lock()
	state.afterReply = append(state.afterReply, f)
	state.mu.Unlock()
	if call.finished.Load() {
		state.runAfterReply()
	}
}

// A handlerContext tells a unary handler's call of AfterReply from an interceptor's.
type handlerContext struct {
	context.Context
	call  *callContext
	lends atomic.Bool
}

type handlerKey struct{}

func (c *handlerContext) Value(key any) any {
	if key == (handlerKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// innermost returns a unary handler for use behind interceptors. It notes the reply that is lent.
func innermost(handler UnaryNext) UnaryNext {
	return func(ctx context.Context, req any) (any, error) {
		own := &handlerContext{Context: ctx, call: callOf(ctx)}
		own.call.claimPayloads()
		reply, err := handler(own, req)
		if own.lends.Load() && reflect.ValueOf(reply).Comparable() {
			state := own.call.state()
			state.mu.Lock()
			state.lent = reply
			state.mu.Unlock()
		}
		return reply, err
	}
}

// lendsReply reports whether the handler has promised, through AfterReply, to leave reply alone.
// If the route is bare, nothing else can have called that, or have replaced the reply.
func (c *callContext) lendsReply(reply any, bare bool) bool {
	state := c.more.Load()
	if state == nil {
		return false
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	return bare && len(state.afterReply) > 0 || state.lent != nil && state.lent == reply
}

// Retain keeps the handler's current request valid until release is called. It
// matters only with [BorrowRequests], and must be called while the request is valid.
func Retain(ctx context.Context) (release func()) {
	if call := callOf(ctx); call != nil {
		if buffer := call.borrowed.Load(); buffer != nil {
			buffer.Retain()
			return sync.OnceFunc(buffer.Release)
		}
	}
	return func() {}
}

// CallInfo describes a call to its handler.
type CallInfo struct {
	Method *Method
	Conn   transports.Info
	// Stats describes the flow of replies on the call's connection.
	Stats func() transports.Stats
	// Path is nil on a [HostedConn].
	Path Path
}

// InfoOf describes the call that ctx belongs to, if it is a handler's.
func InfoOf(ctx context.Context) (CallInfo, bool) {
	call := callOf(ctx)
	if call == nil {
		return CallInfo{}, false
	}
	if call.conn == nil {
		return CallInfo{Method: call.method, Conn: call.state().hosted.conn.info, Stats: func() transports.Stats { return transports.Stats{} }}, true
	}
	return CallInfo{call.method, call.info(), call.conn.core.Stats, call.conn.link}, true
}

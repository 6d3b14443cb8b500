package rpc

import (
	"context"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/transports"
)

// The functions here are for handlers, and take a handler's context or one
// derived from it. A call that came over HTTP/2 has a host in place of a callContext.

func callOf(ctx context.Context) *callContext {
	call, _ := ctx.Value(callKey{}).(*callContext)
	return call
}

// AfterReply has f called, on another goroutine, once the call's reply has been
// sent or never will be. The reply is then sent from where it lies, and not copied as
// the handler returns, so the bytes that it refers to must not change until f is called.
// If ctx is not a handler's there is no reply to wait for.
func AfterReply(ctx context.Context, f func()) {
	if host := bridge.HostOf(ctx); host != nil {
		host.AfterReply(f)
		return
	}
	call := callOf(ctx)
	if call == nil {
		go f()
		return
	}
	state := call.state()
	state.mu.Lock()
	state.afterReply = append(state.afterReply, f)
	state.mu.Unlock()
	if call.finished.Load() {
		state.runAfterReply()
	}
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
}

// InfoOf describes the call that ctx belongs to, if it is a handler's.
func InfoOf(ctx context.Context) (CallInfo, bool) {
	if host := bridge.HostOf(ctx); host != nil {
		return CallInfo{host.Method().(*Method), host.Info(), func() transports.Stats { return transports.Stats{} }}, true
	}
	call := callOf(ctx)
	if call == nil {
		return CallInfo{}, false
	}
	return CallInfo{call.method, call.conn.core.Info(), call.conn.core.Stats}, true
}

package rpc

import (
	"context"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A Path is a connection, or a group's feed, as an interceptor can observe it. It is
// comparable, and the same for all the calls that it carries.
type Path interface {
	Info() transports.Info
	Stats() transports.Stats
	// AfterEnd has f called, on its own goroutine, once the path has ended.
	AfterEnd(f func())
}

type pathObserverKey struct{}

// ObservePaths is for a client's interceptor, since paths are chosen only after those have
// run. A call with the context that it returns tells f of each path that is about to carry it.
// A repeated call or a group call has several, and may call f from several goroutines.
func ObservePaths(ctx context.Context, f func(Path)) context.Context {
	if outer, ok := ctx.Value(pathObserverKey{}).(func(Path)); ok {
		inner := f
		f = func(p Path) { outer(p); inner(p) }
	}
	return context.WithValue(ctx, pathObserverKey{}, f)
}

func announcePath(ctx context.Context, p Path) {
	if f, ok := ctx.Value(pathObserverKey{}).(func(Path)); ok {
		f(p)
	}
}

// AtEnd is for a server's interceptor. It has f called with the error, or nil, that ends the call.
// That is known only after the interceptors have returned, since the reply may yet be refused.
// It returns false if the call has ended, or ctx is not a handler's.
func AtEnd(ctx context.Context, f func(error)) bool {
	call := callOf(ctx)
	return call != nil && call.atEnd(f)
}

func (c *callContext) atEnd(f func(error)) bool {
	state := c.state()
	state.mu.Lock()
	defer state.mu.Unlock()
	if !state.reported {
		state.atEnd = append(state.atEnd, f)
	}
	return !state.reported
}

// report calls the functions of AtEnd. They may read Stats, so it must not run inside a link.
func (c *callContext) report(err error) {
	state := c.more.Load()
	if state == nil {
		return
	}
	state.mu.Lock()
	waiting := state.atEnd
	state.reported, state.atEnd = true, nil
	state.mu.Unlock()
	for _, f := range waiting {
		f(err)
	}
}

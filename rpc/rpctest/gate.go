package rpctest

import (
	"context"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A gate stops those who pass it while it is shut. The zero value is open.
type gate struct{ opened atomic.Pointer[chan struct{}] }

func (g *gate) shut() {
	opened := make(chan struct{})
	g.opened.CompareAndSwap(nil, &opened)
}

func (g *gate) open() {
	if opened := g.opened.Swap(nil); opened != nil {
		close(*opened)
	}
}

func (g *gate) pass() {
	if opened := g.opened.Load(); opened != nil {
		<-*opened
	}
}

func (g *gate) intercept(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
	g.pass()
	return next(ctx, req)
}

// A gatedWire stops its whole device at a shut gate, as a stopped process does, and
// packets wait in the socket.
type gatedWire struct {
	softroce.Wire
	gate *gate
}

func (w gatedWire) Receive(now cc.Time) (softroce.Datagrams, bool) {
	w.gate.pass()
	return w.Wire.Receive(now)
}

package rpc

import (
	"context"
	"sync"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A GroupFuture is a group call that has been started. Its methods are safe for concurrent use.
type GroupFuture[Reply serde.View] struct {
	result GroupResult[Reply]
	err    error
	// ctx is nil if the call has a goroutine, or was not sent. Then done is set.
	ctx           context.Context
	done          chan struct{}
	waited, timed sync.Once
}

// CallGroupAsync starts a call as [CallGroup] does, and returns when it has its place in the group's
// order and req is the caller's again. Generated async group clients use it.
//
// It waits only for interceptors, and while the calls that have no outcome yet exceed [MaxLag].
func CallGroupAsync[Req, Reply serde.View](ctx context.Context, g *Group, m *Method, req serde.Message, opts ...GroupCallOption) *GroupFuture[Reply] {
	f := new(GroupFuture[Reply])
	f.result.group, f.result.method = g, m
	if len(g.cfg.unary) == 0 {
		if _, f.err = f.result.send(ctx, req, quorumOf(opts), false); f.err == nil {
			f.ctx = ctx
			return f
		}
	}
	f.done = make(chan struct{})
	var copied serde.Table
	if f.err == nil {
		copied, f.err = copyRequest(m, req)
	}
	if f.err != nil {
		close(f.done)
		return f
	}
	sent, quorum := make(chan struct{}), quorumOf(opts)
	afterSend := sync.OnceFunc(func() { close(sent) })
	go func() {
		defer afterSend()
		defer close(f.done)
		f.err = f.result.intercept(ctx, any(Req(copied)).(serde.Message), quorum, afterSend)
	}()
	<-sent
	return f
}

// Number is that of [GroupResult.Number], and needs no wait.
func (f *GroupFuture[Reply]) Number() uint64 { return f.result.Number() }

// Wait returns what [CallGroup] would, once the call has its outcome.
func (f *GroupFuture[Reply]) Wait() (*GroupResult[Reply], error) {
	if f.ctx == nil {
		<-f.done
		return &f.result, f.err
	}
	f.waited.Do(func() {
		reply, err := f.result.conclude(f.ctx, f.result.latest.Load())
		f.result.reply, f.err = Reply(reply), err
	})
	return &f.result, f.err
}

// Done returns a channel that is closed when Wait would not block.
func (f *GroupFuture[Reply]) Done() <-chan struct{} {
	if f.ctx == nil {
		return f.done
	}
	sent := f.result.latest.Load()
	if cancel := f.ctx.Done(); cancel != nil {
		f.timed.Do(func() { go sent.Wait(cancel) })
	}
	return sent.Done()
}

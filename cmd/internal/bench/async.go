package bench

import (
	"context"
	"time"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// An asyncCall is one caller's call in flight.
type asyncCall struct {
	future *rpc.Future[echo.PayloadView]
	cancel context.CancelFunc
	start  time.Duration
	lease  rpc.Lease
	opts   []rpc.CallOption
}

// callAsync waits for the oldest call and starts another in its place, again and again.
func (c *verbatimClient) callAsync(ctx context.Context, req *echo.Payload, r *recorder) {
	stub, calls := echo.NewBenchAsyncClient(c.Conn), make([]asyncCall, r.callers)
	start := func(call *asyncCall, now time.Duration) {
		ctx, cancel := c.workload.callContext(ctx)
		call.start, call.cancel, call.future = now, cancel, stub.Call(ctx, req, call.opts...)
	}
	finish := func(call *asyncCall) (now time.Duration) {
		got, err := call.future.Wait()
		call.cancel()
		if err == nil {
			err = checkSize(got.Data(), c.workload.ReplySize)
		}
		now = spin.Now()
		r.add(now-call.start, err)
		return now
	}
	for i := range calls {
		calls[i].opts = c.callOptions(&calls[i].lease)
		start(&calls[i], spin.Now())
	}
	for !r.done() {
		for i := range calls {
			start(&calls[i], finish(&calls[i]))
		}
	}
	for i := range calls {
		finish(&calls[i])
		calls[i].lease.Release()
	}
}

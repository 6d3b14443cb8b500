package rpc

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// Times says where a call has spent its time.
type Times struct {
	// Connection is a [Client]'s wait for one.
	Connection time.Duration
	// Credit is the wait until the receiver allows the message. On a stream, that lasts while its reader is behind.
	Credit time.Duration
	// Quota is the wait for room in the receiver's [MaxMemory].
	Quota time.Duration
	// Network is the time that messages took until the other process had read them.
	Network time.Duration
	// Queue lasts from the request's arrival until its handler starts.
	Queue   time.Duration
	Handler time.Duration
	// Unanswered is the time since the request left, of a call whose server has not answered.
	Unanswered time.Duration
}

func timesOf(t snapshot.Times) Times {
	return Times{
		Connection: t[snapshot.Connecting], Credit: t[snapshot.Credit] + t[snapshot.Unread], Quota: t[snapshot.Quota],
		Network: t[snapshot.Network], Queue: t[snapshot.Queue], Handler: t[snapshot.Handler], Unanswered: t[snapshot.Unanswered],
	}
}

// TimeCalls has a server time each call from its arrival, for [ServerTimes].
func TimeCalls() ServerOption { return serverOption(func(c *serverConfig) { c.timeCalls = true }) }

// ServerTimes returns the times so far of the call that ctx belongs to. It needs [TimeCalls], and
// knows nothing of a group call.
func ServerTimes(ctx context.Context) (_ Times, ok bool) {
	if call := callOf(ctx); call != nil {
		if state := call.more.Load(); state != nil && state.clock != nil {
			return timesOf(state.clock.Times()), true
		}
	}
	return Times{}, false
}

// ObserveTimes is for a client's interceptor. A call with the context that it returns is timed, with
// its server's help, and times then returns the sum of its attempts so far. A group call is not timed.
func ObserveTimes(ctx context.Context) (_ context.Context, times func() Times) {
	o := &timesObserver{Context: ctx, outer: observerOf(ctx)}
	o.clocks = o.room[:0]
	return o, o.times
}

type timesObserver struct {
	context.Context
	outer *timesObserver

	mu     sync.Mutex
	clocks []*observe.Clock
	room   [1]*observe.Clock
}

type timesKey struct{}

func (o *timesObserver) Value(key any) any {
	if key == (timesKey{}) {
		return o
	}
	return o.Context.Value(key)
}

func observerOf(ctx context.Context) *timesObserver {
	o, _ := ctx.Value(timesKey{}).(*timesObserver)
	return o
}

func (o *timesObserver) times() Times {
	o.mu.Lock()
	defer o.mu.Unlock()
	var sum snapshot.Times
	for _, clock := range o.clocks {
		sum = sum.Plus(clock.Times())
	}
	return timesOf(sum)
}

// observedClock returns a clock for a part of a call, or nil if nobody observes that.
func observedClock(ctx context.Context) (clock *observe.Clock) {
	for o := observerOf(ctx); o != nil; o = o.outer {
		if clock == nil {
			clock = new(observe.Clock)
		}
		o.mu.Lock()
		o.clocks = append(o.clocks, clock)
		o.mu.Unlock()
	}
	return clock
}

// timeWait times a call's wait for a connection, until stop.
func (c *Client) timeWait(ctx context.Context, m *Method) (stop func()) {
	clock, watching := observedClock(ctx), observe.Watching.Load()
	if clock == nil && !watching {
		return func() {}
	} else if clock == nil {
		clock = new(observe.Clock)
	}
	clock.Enter(snapshot.Connecting)
	if !watching {
		return func() { clock.Stop(false) }
	}
	describe := func() snapshot.Call {
		ends := snapshot.Ends{Side: snapshot.ClientSide, Server: strings.Join(c.cfg.settings.Addresses, ",")}
		return snapshot.Call{Ends: ends, Method: m.Name, Stream: m.streams(), Times: clock.Times()}
	}
	remove := observe.Show(func(p *snapshot.Process) {
		call := describe()
		_, _, _, failure := c.connectivity()
		call.Wait = new(clock.Wait(snapshot.ClientSide))
		call.Wait.Cause = observe.Text(failure)
		p.Calls = append(p.Calls, call)
	})
	return func() {
		remove()
		clock.Stop(false)
		call := describe()
		call.Abandoned = len(*c.ready.Load()) == 0
		observe.Record(call)
	}
}

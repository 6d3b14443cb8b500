//go:build linux

package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// largestAllocated keeps the pool of rpc.Alloc, which never shrinks, to one region.
const largestAllocated = 256 * kib

// A caller makes one call at a time.
type caller struct {
	*world
	class  class
	random *rand.Rand
	// excused has, for each link, the kills that can explain no more of its failures.
	excused map[*link]int64
	// recheck looks again, one call later, at memory that must not have changed.
	recheck func()
}

func (w *world) newCaller(seed uint64) *caller {
	return &caller{world: w, random: rand.New(rand.NewPCG(w.Seed, seed)), excused: make(map[*link]int64), recheck: func() {}}
}

// call makes a call, and reports whether the link can take another.
func (c *caller) call(l *link) (usable bool) {
	p := c.plan(c.board.newCall(c.class))
	defer c.demand(p, l)()
	ctx, cancel := p.ending.context(p.limit)
	defer cancel()
	defer c.recheck()
	c.recheck = func() {}

	e := &exchange{plan: p, caller: c, notes: testsvc.NewNotesClient(l.caller), allocates: c.random.IntN(8) == 0}
	if l.reach == mortalOnly && l.reconnects {
		e.options = append(e.options, rpc.WaitForReady())
	}
	e.borrows = c.random.IntN(3) == 0
	if e.borrows {
		var lease rpc.Lease
		defer lease.Release()
		e.options = append(e.options, rpc.Borrow(&lease))
	}
	var err error
	switch p.kind {
	case unary:
		if c.random.IntN(4) == 0 {
			err = e.future(ctx, testsvc.NewNotesAsyncClient(l.caller))
		} else {
			err = e.unary(ctx)
		}
	case swap:
		err = e.swap(ctx, testsvc.NewBlocksClient(l.caller))
	case download:
		err = e.download(ctx)
	case upload:
		err = e.upload(metadata.AppendToOutgoingContext(ctx, idKey, p.id.String()))
	case chat:
		err = e.chat(metadata.AppendToOutgoingContext(ctx, idKey, p.id.String()))
	}

	if rpc.NotExecuted(err) {
		p.disown(disowned.anywhere(), started.anywhere(), err)
	}
	switch {
	case p.answered(err, started.anywhere()):
		l.answered.Store(true)
		for _, e := range []event{p.kind, l.frontend.event(), event("calls on " + l.transport), l.event(), calls.on(l.route)} {
			c.board.count(e)
		}
		if l.tuning == twoDevices {
			c.board.count("calls on two devices")
		}
	case !p.cutShort(ctx, err):
		return c.explain(p, l, err)
	}
	return true
}

// explain fails unless a call's error is due to what was done to its link.
func (c *caller) explain(p *plan, l *link, err error) (usable bool) {
	unavailable := status.Code(err) == codes.Unavailable && l.reach != lastingOnly
	// A Client hides every failure but that of a call which was on its way.
	hidden := l.reconnects && rpc.NotExecuted(err)
	// Shutdown also drops a Conn whose set-up has ended only for the client, who cannot
	// know that its calls did not run.
	refused := !l.reconnects && (rpc.NotExecuted(err) || !l.answered.Load())
	excused := max(c.excused[l], l.killsBefore)
	switch {
	case l.closing.Load() && status.Code(err) == codes.Canceled:
		c.board.count("calls ended by Close")
		return false
	case unavailable && !hidden && c.board.kills.since(excused) > 0:
		c.excused[l] = excused + 1
		c.board.count("calls lost with a server")
	case unavailable && refused && c.board.shutdowns.since(l.shutdownsBefore) > 0:
		p.disown(disowned.anywhere(), started.anywhere(), err)
		c.board.count("calls refused by a server that left")
	default:
		failf("%v on %v: no fault explains %v (not executed: %v)", p, l, err, rpc.NotExecuted(err))
	}
	return l.reconnects
}

func (e ending) context(limit time.Duration) (context.Context, context.CancelFunc) {
	switch e {
	case cancelling:
		ctx, cancel := context.WithCancel(context.Background())
		timer := time.AfterFunc(limit, cancel)
		return ctx, func() { timer.Stop(); cancel() }
	case expiring:
		return context.WithTimeout(context.Background(), limit)
	}
	return context.Background(), func() {}
}

// answered reports whether err is the handler's own result, which needs a mark of ran.
func (p *plan) answered(err error, ran marks) bool {
	switch {
	case err == nil && p.manner == failing:
		failf("%v succeeded", p)
	case err != nil && (p.manner != failing || !errors.Is(err, p.failure())):
		return false
	case p.board.lacks(p.id, ran):
		failf("%v was answered, and has not run", p)
	case err != nil:
		p.board.count("handlers that failed")
	}
	return true
}

// cutShort reports whether err is the planned ending.
func (p *plan) cutShort(ctx context.Context, err error) bool {
	// The server's timer may fire before ours.
	deadline, _ := ctx.Deadline()
	switch code := status.Code(err); {
	case p.ending == cancelling && code == codes.Canceled && ctx.Err() != nil:
		p.board.count("calls cancelled")
	case p.ending == expiring && code == codes.DeadlineExceeded && time.Until(deadline) < time.Millisecond:
		p.board.count("calls past their deadline")
	default:
		return false
	}
	return true
}

// disown fails if a call that is said not to have run did, and keeps it from doing so later.
func (p *plan) disown(where, ran marks, err error) {
	if before, _ := p.board.mark(p.id, where); before&ran != 0 {
		failf("%v has run, though it was refused with %v", p, err)
	}
}

package collective

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A Comm is one rank's membership of a job. It runs one operation at a time. Its methods may be
// called from any goroutine.
type Comm struct {
	rank, size int
	cfg        *config
	listener   net.Listener
	// life ends when the job does. ended is closed when nothing of it is left running but the
	// lingering links, which no longer use the caller's memory.
	life               context.Context
	stop               context.CancelFunc
	workers, lingering sync.WaitGroup
	ended              chan struct{}
	history            history

	// These belong to the goroutine that has set busy, or is joining.
	busy    atomic.Bool
	loop    *spin.Loop
	costs   costs
	tracer  tracer
	network *network
	// meshed says that it has a link to every rank.
	meshed bool
	// spare holds the input of an all-to-all that works in place.
	spare []byte

	// done says that the operation has finished or failed. changed wakes its goroutine.
	done    atomic.Bool
	changed chan struct{}

	// mu guards the rest, and the peers. Links take it under their own locks.
	mu sync.Mutex
	rendezvous
	// peers has, by rank, those that it has a link to.
	peers map[int]*peer
	transfer
	// claims has what the current operation and the next are said to be, by their parity.
	claims [2]claim
	parked bool
	// askedAll says that rank 0 has passed an inquiry to every rank.
	askedAll bool
	// departed is the first peer whose link has ended. failure is why the job has.
	departed *peer
	failure  *Error
}

// Rank is this process's number in the job, from 0.
func (c *Comm) Rank() int { return c.rank }

// Size is the number of ranks.
func (c *Comm) Size() int { return c.size }

// Info describes the link to a rank, if there is one. There always is to the ranks before and after.
func (c *Comm) Info(rank int) (info transports.Info, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.peers[rank]; p != nil {
		return p.info, true
	}
	return info, false
}

// run is an operation as its caller sees it.
func (c *Comm) run(ctx context.Context, call *call) error {
	if !c.busy.CompareAndSwap(false, true) {
		return c.abort(misused, "two of its goroutines made calls at once; give each a Comm of its own")
	}
	defer c.busy.Store(false)
	entered, before := c.history.now(), c.sent
	if observe.Watching.Load() {
		c.history.enter(entry{signature: call.signature, entered: entered})
	}
	span := c.tracer.start(ctx, c, &call.signature)
	err := c.perform(ctx, call)
	c.history.add(entry{call.signature, entered, c.history.now(), c.sent - before, err})
	if span != nil {
		endSpan(span, c.history.record(c.history.calls))
	}
	return err
}

func (c *Comm) perform(ctx context.Context, call *call) error {
	switch {
	case call.mistake != "":
		return c.abort(misused, call.mistake)
	case call.op >= reduce.Ops:
		return c.abort(misused, fmt.Sprintf("there is no %v", call.op))
	case call.algorithm > InNetwork:
		return c.abort(misused, fmt.Sprintf("there is no %v", call.algorithm))
	case call.algorithm == InNetwork && c.network == nil:
		return c.abort(misused, needsSwitch)
	case call.algorithm == InNetwork:
		return c.reduceInNetwork(ctx, call)
	case call.operation == schedule.AllToAll:
		if err := c.prepareAllToAll(ctx, call); err != nil {
			return err
		}
	}
	return c.execute(ctx, call, c.plan(&call.signature))
}

func (c *Comm) prepareAllToAll(ctx context.Context, call *call) error {
	if call.overlaps() {
		c.spare = append(c.spare[:0], call.in...)
		call.in = c.spare
	}
	n := len(call.in) / c.size
	copy(call.out[c.rank*n:][:n], call.in[c.rank*n:])
	if c.meshed {
		return nil
	}
	if err := c.agree(ctx, call); err != nil {
		return err
	}
	c.meshed = true
	return c.connect(ctx, c.plan(&signature{operation: schedule.AllToAll}))
}

// agree returns once every rank has entered the same call. It precedes what is not a schedule,
// in which a rank that is absent or disagrees would go unnoticed.
func (c *Comm) agree(ctx context.Context, call *call) error {
	return c.execute(ctx, call, schedule.Plan{Operation: schedule.Barrier, Ranks: c.size})
}

// execute runs a schedule. Whoever polls a link moves it on, and that is mostly this goroutine.
func (c *Comm) execute(ctx context.Context, call *call, plan schedule.Plan) error {
	if ctx.Err() != nil {
		return c.giveUp(ctx, "as it entered "+call.describe())
	}
	c.loop.Begin()
	c.mu.Lock()
	c.start(call, plan)
	c.mu.Unlock()
	for !c.loop.Until(&c.done, ctx.Done()) && ctx.Err() == nil {
		c.park(ctx)
	}
	c.loop.End()
	if c.done.Load() && c.finished == c.number {
		return nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		c.findDelay("")
	}
	return c.giveUp(ctx, "in "+call.describe())
}

// park waits for traffic, which someone else polls for meanwhile.
func (c *Comm) park(ctx context.Context) {
	c.mu.Lock()
	running := c.running
	c.parked = running
	if running && !c.claimed {
		// Ranks that disagree may follow schedules in which neither sends to the other.
		c.claimed = true
		c.peers[(c.rank+1)%c.size].write(header{kind: frameClaim, signature: c.signature}, nil)
	}
	c.mu.Unlock()
	if running {
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
	}
}

// notify wakes the goroutine of the operation, or that of Join.
func (c *Comm) notify() {
	c.parked = false
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

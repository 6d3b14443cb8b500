package rdma

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/bond"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

const (
	// MaxRails is the most devices of one connection.
	MaxRails = bond.MaxMembers
	// A transfer that has been interrupted maxAttempts times goes on by messages.
	maxAttempts = 4
)

// An accessor makes a connection's reads and writes RDMA READs and WRITEs, over all its rails. It
// implements [transports.Accessor] and [transports.Pinner].
type accessor struct {
	driver *driver.Driver
	link   *driver.Link
	rails  [MaxRails]atomic.Pointer[rail]

	// The driver's lock guards these. queues have the transfers with slices to post.
	queues [directions]ring.Queue[*transfer]
	// stats are those of the lanes that have ended, and moved counts slices.
	stats cc.Stats
	moved uint64

	keyCache

	mu sync.Mutex
	// change, if anyone waits for it, is closed when a lane has opened or gone.
	change chan struct{}
}

func (a *accessor) rail(number int) *rail { return a.rails[number].Load() }

func (a *accessor) eachRail(yield func(*rail) bool) {
	for i := range a.rails {
		if r := a.rail(i); r != nil && !yield(r) {
			return
		}
	}
}

// Access implements [transports.Accessor].
func (a *accessor) Access(ctx context.Context, handle uint64, need transports.Rights, ranges []transports.Range) ([]transports.Range, error) {
	dir := reading
	if need == transports.Writable {
		dir = writing
	}
	t := transfers.Get().(*transfer)
	defer func() {
		t.transferState = transferState{}
		transfers.Put(t)
	}()
	for attempt := 0; len(ranges) > 0; attempt++ {
		t.transferState = transferState{dir: dir}
		if attempt < maxAttempts {
			a.prepare(ctx, t, handle, need, ranges)
		}
		started, err := a.start(ctx, t)
		if !started {
			return ranges, err
		}
		if !a.link.Wait(t.ready, ctx.Done(), true) {
			a.cancel(t)
			return nil, ctx.Err()
		}
		ranges = t.remainder()
	}
	return nil, nil
}

// prepare gives t its keys, if the ranges can go by RDMA.
func (a *accessor) prepare(ctx context.Context, t *transfer, handle uint64, need transports.Rights, ranges []transports.Range) {
	if !a.awaitArenas(ctx, t, ranges) {
		return
	}
	k := a.keysOf(ctx, handle)
	outside := func(r transports.Range) bool { return r.Offset < 0 || r.Offset > k.Size-int64(len(r.Data)) }
	if k != nil && k.Rights&need != 0 && !slices.ContainsFunc(ranges, outside) {
		t.keys, t.unposted = k, ranges
	}
}

// awaitArenas reports whether the local memory is of a kind that the devices can use.
func (a *accessor) awaitArenas(ctx context.Context, t *transfer, ranges []transports.Range) bool {
	hardware := a.Pins()
	var last *arenas.Arena
	for i := 0; i < len(ranges) && (hardware || i == 0); i++ {
		switch arena, _ := arenas.Find(ranges[i].Data); {
		case arena == nil && hardware && len(ranges[i].Data) > 0:
			return false
		case arena != nil && arena != last:
			if last == nil {
				t.arena = arena
			}
			last = arena
			for r := range a.eachRail {
				r.adapter.Memory.awaitArena(ctx, arena)
			}
		}
	}
	return true
}

func (a *accessor) changed() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.change != nil {
		close(a.change)
		a.change = nil
	}
}

// start queues t, unless it has to go by messages. First it waits for lanes that are opening or
// closing. A write that goes by messages does so too, since a closing lane's WRITEs may yet land.
func (a *accessor) start(ctx context.Context, t *transfer) (started bool, _ error) {
	for {
		var change <-chan struct{}
		a.driver.Inspect(func() {
			usable, unsteady := a.survey(t)
			if unsteady && (t.keys != nil || t.dir == writing) {
				change = a.nextChange()
			} else if usable != nil {
				started, t.queued = true, true
				a.queues[t.dir].Push(t)
				usable.wake()
			}
		})
		if change == nil {
			return started, nil
		}
		select {
		case <-change:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

func (a *accessor) nextChange() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.change == nil {
		a.change = make(chan struct{})
	}
	return a.change
}

// survey opens the lanes that t could use, and returns one that is ready.
func (a *accessor) survey(t *transfer) (usable *lane, unsteady bool) {
	for r := range a.eachRail {
		wanted := t.keys != nil && t.keys.Rails[r.number] != nil
		if wanted && r.lanes[t.dir] == nil && !r.ended && r.exposer != nil && driver.Now() >= r.retryAt[t.dir] {
			a.startLane(r, t.dir)
		}
		switch l := r.lanes[t.dir]; {
		case l == nil:
		case !l.ready:
			unsteady = true
		case wanted:
			usable = l
		}
	}
	return usable, unsteady
}

// Pins implements [transports.Pinner].
func (a *accessor) Pins() bool { return !a.rail(0).adapter.Info.Soft }

// AwaitUnpinned implements [transports.Pinner].
func (a *accessor) AwaitUnpinned() {
	for r := range a.eachRail {
		if unpinned := r.link.Unpinned(); unpinned != nil {
			a.link.Wait(make(chan struct{}), unpinned, false)
		}
	}
}

// A pinner is a Link that can be a rail.
type pinner interface {
	// Unpinned may be called without the driver's lock. Its channel is closed when the device has
	// let go of what has been detached or diverted, and is nil if it has.
	Unpinned() <-chan struct{}
}

// withLanes adds the lanes' counts to a link's.
func (a *accessor) withLanes(stats transports.Stats) transports.Stats {
	a.driver.Inspect(func() {
		bond.AddCounts(&stats.Stats, a.stats)
		stats.Progress += a.moved
		for r := range a.eachRail {
			for _, l := range r.lanes {
				if l != nil && l.ready {
					bond.AddCounts(&stats.Stats, l.qp.Stats())
				}
			}
		}
	})
	return stats
}

// railed is the link of a connection that has one rail.
type railed struct {
	probed
	*accessor
}

func (l railed) Stats() transports.Stats { return l.withLanes(l.probed.Stats()) }

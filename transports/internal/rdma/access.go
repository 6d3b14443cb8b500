package rdma

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	// A transfer gives the next its turn after turnSize bytes.
	turnSize = 4 << 20
	// A cancelled transfer's slices have cancelGrace to complete, before their lanes are destroyed.
	cancelGrace = 5 * time.Millisecond
	// maxKeys bounds the regions of the peer's whose keys are kept.
	maxKeys = 1 << 14
)

// An accessor makes a connection's reads and writes RDMA READs and WRITEs, over all its rails. It
// implements [transports.Accessor] and [transports.Pinner].
type accessor struct {
	driver *driver.Driver
	link   *driver.Link
	host   transports.Host
	rails  [MaxRails]atomic.Pointer[rail]

	// The driver's lock guards these. queues have the transfers with slices to post.
	queues [directions]ring.Queue[*transfer]
	// stats are those of the lanes that have ended, and moved counts slices.
	stats cc.Stats
	moved uint64

	mu    sync.Mutex
	known map[uint64]*keys
	// forgotten counts the times that keys were withdrawn.
	forgotten uint64
	// change, if anyone waits for it, is closed when a lane has opened or gone.
	change chan struct{}
}

// A transfer is a read or a write, on one attempt.
type transfer struct {
	ready chan struct{}
	transferState
}

type transferState struct {
	dir  direction
	keys *keys
	// arena is that of its first local memory, or nil.
	arena *arenas.Arena
	// It has yet to post unposted, but for the first offset bytes. turn counts those of this turn.
	unposted     []transports.Range
	offset, turn int
	// pending counts its slices in lanes, and rest has those that were lost.
	pending int
	rest    []transports.Range
	// stopped says that it posts no more, and settled that its caller has been told.
	queued, stopped, settled bool
}

var transfers = sync.Pool{New: func() any { return &transfer{ready: make(chan struct{}, 1)} }}

func (a *accessor) rail(number int) *rail { return a.rails[number].Load() }

func (a *accessor) eachRail(yield func(*rail) bool) {
	for i := range a.rails {
		if r := a.rail(i); r != nil && !yield(r) {
			return
		}
	}
}

// UseHost implements [transports.Accessor].
func (a *accessor) UseHost(h transports.Host) bool {
	a.host = h
	return true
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

func (a *accessor) keysOf(ctx context.Context, handle uint64) *keys {
	a.mu.Lock()
	k, forgotten := a.known[handle], a.forgotten
	a.mu.Unlock()
	if k != nil || handle == 0 {
		return k
	}
	k = new(keys)
	if a.ask(ctx, question{Handle: handle}, k) != nil || k.Rights == 0 || k.Size < 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.forgotten != forgotten {
		return nil // they may be stale already, and a NIC reuses keys
	}
	if a.known == nil || len(a.known) == maxKeys {
		a.known = make(map[uint64]*keys)
	}
	a.known[handle] = k
	return k
}

func (a *accessor) ask(ctx context.Context, q question, answer any) error {
	text, _ := json.Marshal(q) // it has only numbers
	text, err := a.host.Ask(ctx, text)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

// Forget implements [transports.Accessor].
func (a *accessor) Forget(handle uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.known, handle)
	a.forgotten++
}

func (a *accessor) forgetAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.known = nil
	a.forgotten++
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

// schedule deals slices to the lanes while they have room.
func (a *accessor) schedule(now cc.Time, dir direction) {
	for queue := &a.queues[dir]; queue.Len() > 0 && a.deal(now, *queue.At(0)); {
		t := queue.Pop()
		if len(t.unposted) > 0 && !t.stopped {
			t.turn = 0
			queue.Push(t)
			continue
		}
		t.queued, t.stopped = false, true
		if t.settle() {
			a.link.Signal(t.ready)
		}
	}
	for r := range a.eachRail {
		if l := r.lanes[dir]; l != nil {
			l.post(now)
		}
	}
}

// deal reports whether t's turn is over, and not waiting for room.
func (a *accessor) deal(now cc.Time, t *transfer) bool {
	for len(t.unposted) > 0 && !t.stopped && t.turn < turnSize {
		next := t.unposted[0]
		if t.offset == len(next.Data) {
			t.unposted, t.offset = t.unposted[1:], 0
			continue
		}
		l := a.laneFor(t)
		if l != nil && !l.hasRoom() {
			return false
		}
		if l == nil {
			t.stopped = true
			break
		}
		data := next.Data[t.offset:min(len(next.Data), t.offset+l.sliceSize)]
		local, ok := l.rail.adapter.Memory.InArena(data)
		if !ok {
			t.stopped = true
			break
		}
		l.add(now, slice{t, transports.Range{Offset: next.Offset + int64(t.offset), Data: data}}, local)
		t.pending++
		t.offset, t.turn = t.offset+len(data), t.turn+len(data)
	}
	return true
}

// laneFor picks, of the lanes whose devices are nearest to the memory, the one with the least to do.
func (a *accessor) laneFor(t *transfer) (best *lane) {
	most := -1
	for r := range a.eachRail {
		l, key, nearness := r.lanes[t.dir], t.keys.Rails[r.number], 0
		if l == nil || !l.ready || key == nil {
			continue
		}
		for _, near := range [...]bool{key.Near, r.near(t.arena)} {
			if near {
				nearness++
			}
		}
		if nearness > most || nearness == most && l.hasRoom() && (l.load < best.load || !best.hasRoom()) {
			best, most = l, nearness
		}
	}
	return best
}

// settle reports, once, that no lane and no queue has t any more.
func (t *transfer) settle() bool {
	if t.settled || t.queued || t.pending > 0 {
		return false
	}
	t.settled = true
	return true
}

// interrupt may be called outside a turn, and so tells the caller itself.
func (t *transfer) interrupt() {
	t.stopped = true
	if t.settle() {
		t.ready <- struct{}{}
	}
}

// remainder returns what a transfer that has settled did not move.
func (t *transfer) remainder() []transports.Range {
	if len(t.unposted) == 0 {
		return t.rest
	}
	first := t.unposted[0]
	return slices.Concat(t.rest, []transports.Range{{Offset: first.Offset + int64(t.offset), Data: first.Data[t.offset:]}}, t.unposted[1:])
}

// cancel returns when no device has any of t's memory.
func (a *accessor) cancel(t *transfer) {
	a.driver.Do(func() {
		queue := &a.queues[t.dir]
		for range queue.Len() {
			if other := queue.Pop(); other != t {
				queue.Push(other)
			}
		}
		t.queued = false
		t.interrupt()
		a.schedule(driver.Now(), t.dir) // the next may have been waiting behind it
	})
	grace, stop := context.WithTimeout(context.Background(), cancelGrace)
	defer stop()
	if a.link.Wait(t.ready, grace.Done(), false) {
		return
	}
	a.driver.Do(func() {
		for r := range a.eachRail {
			if l := r.lanes[t.dir]; l != nil && l.carries(t) {
				l.Fail(errAbandoned)
			}
		}
	})
	a.link.Wait(t.ready, nil, false)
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

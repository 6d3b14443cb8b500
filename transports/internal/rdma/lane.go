package rdma

import (
	"context"
	"errors"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/bond"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// A lane has up to laneDepth slices in flight, of up to maxSlice bytes.
	laneDepth, scarceDepth = 511, 31
	maxSlice, minSlice     = 256 << 10, 4 << 10
	// A lane that could not open, or whose path failed, leaves its work to others for reopenAfter.
	reopenAfter = 5 * time.Second
)

var (
	errStalled   = errors.New("the peer acknowledges nothing")
	errAbandoned = errors.New("a transfer was cancelled, or met a region that is gone")
)

// A lane is the queue pair on which one end reads, or writes, over one rail. It is apart from
// those of calls, since destroying it is the only way to stop a NIC, and a stale key breaks it too.
// What was on it is then sent again, and the next transfer opens another.
//
// The driver's lock guards it.
type lane struct {
	accessor *accessor
	rail     *rail
	dir      direction
	qp       *QP
	timer    wheel.Timer
	// It is ready from when it has opened until it has a cause to end. stop tells its goroutine,
	// which closes destroyed when the device has let go.
	ready     bool
	cause     error
	stop      context.CancelFunc
	destroyed chan struct{}

	depth, window, sliceSize int
	// slices have load bytes, and the oldest is number done. The newest are yet to be posted, as sends.
	slices  ring.Queue[slice]
	load    int
	done    uint64
	sends   []verbs.Send
	sges    []verbs.SGE
	movedAt cc.Time
}

// A slice is one READ or WRITE.
type slice struct {
	transfer *transfer
	transports.Range
}

func (a *accessor) startLane(r *rail, dir direction) {
	l := &lane{accessor: a, rail: r, dir: dir, destroyed: make(chan struct{}), depth: laneDepth, sliceSize: maxSlice}
	l.timer.Task, r.lanes[dir] = l, l
	peer := r.agreement
	l.window = int(max(2*peer.Path.MaxWindow, r.adapter.Info.Rate.BytesIn(2*peer.Path.RTT)))
	if !r.adapter.Info.Soft && peer.Kind.Soft && peer.Backlog > 0 { // a NIC sends at once what the peer's socket must hold
		l.window = int(peer.Backlog) / 4
		l.sliceSize = min(max(l.window/2, minSlice), maxSlice)
	}
	if r.adapter.Memory.Scarce() {
		l.depth = scarceDepth
	}
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	go l.live(ctx)
}

func (l *lane) live(ctx context.Context) {
	a, r := l.accessor, l.rail
	qp, err := l.open(ctx)
	r.do(func() {
		l.qp = qp
		if qp != nil {
			r.adapter.Adopt(qp, l)
		}
		if err != nil {
			l.Fail(err)
		}
		l.ready = l.cause == nil
	})
	a.changed()
	<-ctx.Done()
	r.do(func() {
		if qp == nil {
			l.giveBack()
			return
		}
		bond.AddCounts(&a.stats, qp.Stats())
		r.adapter.Destroy([]*QP{qp}, r.do, l.giveBack)
	})
	<-l.destroyed
	// Until the peer has closed its end, a WRITE that is late could land over a newer one. If it
	// cannot be asked, the connection has ended.
	_ = a.ask(context.Background(), question{Rail: r.number, Writes: l.dir == writing}, new(laneEnd))
	r.do(func() {
		r.lanes[l.dir] = nil
		if !errors.Is(l.cause, errAbandoned) {
			r.retryAt[l.dir] = driver.Now().Add(reopenAfter)
		}
	})
	a.changed()
}

// open may return a queue pair beside an error.
func (l *lane) open(ctx context.Context) (qp *QP, err error) {
	r := l.rail
	r.adapter.Command(r.do, func() {
		qp, err = r.adapter.MakeQP(verbs.RC, verbs.Limits{SendDepth: l.depth, RecvDepth: 1, SendSGEs: 1}, nil)
	})
	if err != nil {
		return nil, err
	}
	var peer laneEnd
	own := r.describe(qp)
	if err = l.accessor.ask(ctx, question{Rail: r.number, Writes: l.dir == writing, laneEnd: own}, &peer); err == nil {
		r.adapter.Command(r.do, func() { err = r.connect(qp, own, peer) })
	}
	return qp, err
}

func (l *lane) hasRoom() bool { return l.slices.Len() < l.depth && l.load < l.window }

// add prepares the READ or the WRITE of a slice.
func (l *lane) add(now cc.Time, s slice, local verbs.SGE) {
	if l.slices.Len() == 0 {
		l.movedAt = now
	}
	op, remote := verbs.OpRead, s.transfer.keys.Rails[l.rail.number].Remote
	if l.dir == writing {
		op = verbs.OpWrite
	}
	remote.Address += uint64(s.Offset)
	l.sges = append(l.sges, local)
	l.sends = append(l.sends, verbs.Send{
		ID: l.done + uint64(l.slices.Len()), Op: op, Remote: remote, Gather: l.sges[len(l.sges)-1:], Signaled: true, Awaited: true,
	})
	l.slices.Push(s)
	l.load += len(s.Data)
}

func (l *lane) post(now cc.Time) {
	if len(l.sends) == 0 {
		return
	}
	if _, err := l.qp.PostSend(l.sends); err != nil {
		l.Fail(err)
	}
	clear(l.sends)
	clear(l.sges)
	l.sends, l.sges = l.sends[:0], l.sges[:0]
	if !l.rail.adapter.Info.Soft {
		l.rail.adapter.Timers.Wake(&l.timer, now.Add(flow.StallAfter))
	}
}

func (l *lane) wake() { l.rail.adapter.Timers.Wake(&l.timer, wheel.Now) }

// Flush fills all the lanes of its direction. It watches a NIC, as a soft device does itself.
func (l *lane) Flush(now cc.Time) cc.Time {
	l.accessor.schedule(now, l.dir)
	if !l.ready || l.slices.Len() == 0 || l.rail.adapter.Info.Soft {
		return cc.Never
	}
	if now.Sub(l.movedAt) >= flow.StallAfter {
		l.Fail(errStalled)
		return cc.Never
	}
	return l.movedAt.Add(flow.StallAfter)
}

// Complete implements [Owner].
func (l *lane) Complete(now cc.Time, c *verbs.Completion) {
	switch {
	case l.cause != nil:
	case c.Status == verbs.RemoteAccess:
		l.accessor.forgetAll() // a soft device does not say which slice it was
		l.Fail(errAbandoned)
	case c.Status != verbs.Success:
		l.Fail(errors.New(c.Status.String()))
	default:
		l.movedAt = now
		if t := l.pop().transfer; t.settle() {
			l.accessor.link.Signal(t.ready)
		}
		if l.accessor.queues[l.dir].Len() > 0 {
			l.wake()
		}
	}
}

func (l *lane) pop() slice {
	s := l.slices.Pop()
	l.done++
	l.load -= len(s.Data)
	s.transfer.pending--
	l.accessor.moved++
	return s
}

// Stalled implements [Owner].
func (l *lane) Stalled(cc.Time, string) { l.Fail(errStalled) }

// Fail implements [Owner].
func (l *lane) Fail(cause error) {
	if l.cause != nil {
		return
	}
	l.ready, l.cause = false, cause
	l.stop()
}

// giveBack is called when the device has let go. The transfers that wait start again too, since
// they may have no lane left.
func (l *lane) giveBack() {
	for l.slices.Len() > 0 {
		s := l.pop()
		s.transfer.rest = append(s.transfer.rest, s.Range)
		s.transfer.interrupt()
	}
	for queue := &l.accessor.queues[l.dir]; queue.Len() > 0; {
		t := queue.Pop()
		t.queued = false
		t.interrupt()
	}
	close(l.destroyed)
}

func (l *lane) carries(t *transfer) bool {
	for i := range l.slices.Len() {
		if l.slices.At(i).transfer == t {
			return true
		}
	}
	return false
}

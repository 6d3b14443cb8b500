package rc

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/bond"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A work request's ID is its queue and its number there, since a failed
// completion says nothing else.
type queueID uint64

const (
	recordSend queueID = iota
	recordRecv
	chunkSend
	chunkRecv
	probeSend
	probeRecv
	queueCount
)

func (q queueID) id(serial uint64) uint64 { return serial*uint64(queueCount) + uint64(q) }

func splitID(id uint64) (q queueID, serial uint64) {
	return queueID(id % uint64(queueCount)), id / uint64(queueCount)
}

// A link is one end of a connection.
type link struct {
	adapter *rdma.Adapter
	shared  *shared
	do      func(func()) // takes the driver's lock
	end     transports.Endpoint
	events  rdma.Events
	timer   wheel.Timer
	sizes   sizes
	plan    rdma.Plan
	psn     uint32
	// soft is the queue pair of chunks, if this end's device is the soft one.
	soft       verbs.SoftQP
	peerIsSoft bool

	records
	chunks
	landings
	probes
	pins pins
	// resumption is nil on a link that cannot be suspended.
	resumption *resumption

	// On hardware, holds counts the buffers that it has taken. waiting says that it is in the
	// queue for one, and starved that this Flush found none.
	holds            [useCount]int
	waiting, starved bool
	// quietSince is when each use was first seen to have made no progress.
	quietSince [useCount]cc.Time

	connected, suspended, ending bool
	// cause is set when the link has failed, and last is what it had counted then.
	cause error
	last  transports.Stats
}

func (l *link) Wake()                             { l.adapter.Timers.Wake(&l.timer, wheel.Now) }
func (l *link) Alloc(n int) *mem.Buffer           { return l.adapter.Memory.Any(n) }
func (l *link) Stalled(now cc.Time, cause string) { l.events.Stalled(now, cause) }
func (l *link) Attach(e transports.Endpoint)      { l.end = e }
func (l *link) Sizes() (record, chunk int) {
	return l.recordSize - prefixSize, l.sizes.chunk - len(l.chunkPrefix)
}

// Flush posts what there is to post. Receives go first, since what is sent next
// promises them to the peer.
func (l *link) Flush(now cc.Time) cc.Time {
	if l.cause != nil && !l.ending {
		l.ending = true
		l.adapter.Destroy([]*rdma.QP{l.recordQP, l.chunkQP}, l.do, l.destroyed)
	}
	if l.cause != nil || !l.connected {
		return cc.Never
	}
	if l.adapter.Down || l.suspended {
		// A SEND would end the queue pair on Soft-RoCE, and use up a NIC's retries.
		l.events.Stalled(now, l.obstacle())
		return min(now.Add(rdma.MaxTimeout), l.watchPins(now))
	}
	if l.soft == nil {
		l.check(l.earnCredits())
		l.check(l.postLandings())
	}
	l.check(l.postRecords(now))
	next := cc.Never
	if l.hasChunk() {
		var err error
		next, err = l.postChunks(now)
		l.check(err)
	}
	if l.soft == nil {
		next = min(next, l.watch(now), l.watchPins(now))
	}
	return next
}

func (l *link) obstacle() string {
	if l.adapter.Down {
		return "the port of " + l.adapter.Info.Name + " is down"
	}
	return "Soft-RoCE cannot send; check the routes of its interface"
}

func (l *link) check(err error) {
	if err != nil {
		l.Fail(err)
	}
}

// Complete takes a completion of either queue pair.
func (l *link) Complete(now cc.Time, c *verbs.Completion) {
	if c.Status != verbs.Success && l.cause == nil {
		if l.outlasts(c) {
			return
		}
		l.Fail(l.explain(c))
	}
	var err error
	switch queue, serial := splitID(c.ID); queue {
	case recordSend:
		l.recordsSent(serial)
	case recordRecv:
		err = l.recordArrived(serial, c.Length)
	case chunkSend:
		l.chunksSent(now, serial)
	case chunkRecv:
		err = l.chunkArrived(c.Length)
	case probeSend:
		l.postedProbes--
		l.Wake()
	case probeRecv:
		l.awaitsProbe = false
		l.Wake()
	}
	l.check(err)
}

func (l *link) explain(c *verbs.Completion) error {
	err := fmt.Errorf("%s: %v (vendor code %#x)", l.adapter.Info.Name, c.Status, c.Vendor)
	if c.Status == verbs.RetryExceeded {
		return fmt.Errorf("%w: %w", transports.ErrDeadPath, err)
	}
	return err
}

// Fail leaves the work to the next Flush. A soft device stops at once, since nothing waits for it to
// let go of the endpoint's memory.
func (l *link) Fail(cause error) {
	if l.cause != nil {
		return
	}
	l.last = l.Stats()
	l.cause = cause
	if l.soft != nil {
		_, _ = l.recordQP.Abort(), l.chunkQP.Abort() // it cannot fail
	}
	l.Wake()
}

// destroyed gives up the memory that the device was using.
func (l *link) destroyed() {
	l.closeRecords()
	for l.landing.Len() > 0 {
		l.releaseLanding(l.landing.Pop())
	}
	for l.sending.Len() > 0 {
		l.popChunk()
	}
	l.unstaged = nil
	l.unpin(true)
	l.events.Closed(l.cause)
}

// Stats sums the counts of the two flows. The rest is that of the busier one.
func (l *link) Stats() transports.Stats {
	switch {
	case l.cause != nil:
		return l.last
	case l.pacing != nil:
		return l.adapter.Stats(l.pacing.stats)
	}
	busy, other := l.recordQP.Stats(), l.chunkQP.Stats()
	if other.Packets > busy.Packets {
		busy, other = other, busy
	}
	addCounts(&busy, other)
	stats := l.adapter.Stats(busy)
	if l.soft != nil {
		stats.Progress = l.soft.Progress()
	}
	if r := l.resumption; r != nil {
		addCounts(&stats.Stats, r.earlier.Stats)
		stats.Progress += r.earlier.Progress
	}
	return stats
}

func addCounts(sum *cc.Stats, more cc.Stats) {
	bond.AddCounts(sum, more)
	sum.Duplicates += more.Duplicates
}

func (l *link) postSends(qp *rdma.QP) error {
	s := l.shared
	if len(s.sends) == 0 {
		return nil
	}
	_, err := qp.PostSend(s.sends)
	clear(s.sends) // their gather lists may lie in arrays that s.sges has outgrown
	clear(s.sges)
	s.sends, s.sges, s.inlined = s.sends[:0], s.sges[:0], s.inlined[:0]
	return l.refusal(err)
}

func (l *link) postRecvs(qp *rdma.QP) error {
	s := l.shared
	if len(s.recvs) == 0 {
		return nil
	}
	_, err := qp.PostRecv(s.recvs)
	clear(s.recvs)
	s.recvs = s.recvs[:0]
	return l.refusal(err)
}

func (l *link) refusal(err error) error {
	if err != nil {
		return fmt.Errorf("post to %s: %w", l.adapter.Info.Name, err)
	}
	return nil
}

package rc

import (
	"errors"
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A failed link looks for its last completions every drainPoll. A device that
// has not given them after drainLimit never will.
const (
	drainPoll  = time.Millisecond
	drainLimit = time.Second
)

// A work request's ID is its queue and its number there, since a failed
// completion says nothing else.
type queueID uint64

const (
	recordSend queueID = iota
	recordRecv
	chunkSend
	chunkRecv
	queueCount
)

func (q queueID) id(serial uint64) uint64 { return serial*uint64(queueCount) + uint64(q) }

// A link is one end of a connection.
type link struct {
	adapter *rdma.Adapter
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
	// reserved is the memory that the link holds for its whole life.
	reserved []*mem.Buffer
	// Scratch space for posting.
	sends []verbs.Send
	recvs []verbs.Recv
	sges  []verbs.SGE

	connected, closed bool
	// cause is set when the link has failed, and is waiting for the device to give
	// back its work requests until drainBy.
	cause   error
	drainBy cc.Time
	// last is what the link had counted when it failed.
	last transports.Stats
	// refused counts the requests that the device did not take, and never completes.
	refused int
}

func (l *link) Wake()                             { l.adapter.Timers.Wake(&l.timer, wheel.Now) }
func (l *link) Alloc(n int) *mem.Buffer           { return l.adapter.Memory.Any(n) }
func (l *link) Stalled(now cc.Time, cause string) { l.events.Stalled(now, cause) }
func (l *link) Attach(e transports.Endpoint)      { l.end = e }
func (l *link) Sizes() (record, chunk int) {
	return l.recordSize - prefixSize, l.sizes.chunk - prefixSize
}

// Flush posts what there is to post. Receives go first, since what is sent next
// promises them to the peer.
func (l *link) Flush(now cc.Time) cc.Time {
	if l.cause != nil {
		return l.drain(now)
	}
	if !l.connected {
		return cc.Never
	}
	if l.soft == nil {
		if len(l.idle) >= l.sizes.credits/4 { // several at once, so that most calls do not wait for it
			l.check(l.postReceives())
		}
		l.check(l.postLandings())
	}
	l.check(l.postRecords())
	next, err := l.postChunks(now)
	l.check(err)
	return next
}

func (l *link) check(err error) {
	if err != nil {
		l.Fail(err)
	}
}

// Complete takes a completion of either queue pair.
func (l *link) Complete(now cc.Time, c *verbs.Completion) {
	if c.Status != verbs.Success && l.cause == nil {
		l.Fail(l.explain(c))
	}
	var err error
	switch queue, serial := queueID(c.ID%uint64(queueCount)), c.ID/uint64(queueCount); queue {
	case recordSend:
		l.recordsSent(serial)
	case recordRecv:
		err = l.recordArrived(c.Length)
	case chunkSend:
		l.chunksSent(now, serial)
	case chunkRecv:
		err = l.chunkArrived(c.Length)
	}
	if err != nil {
		l.Fail(err)
	} else if l.cause != nil {
		l.Wake()
	}
}

func (l *link) explain(c *verbs.Completion) error {
	err := fmt.Errorf("%s: %v (vendor code %#x)", l.adapter.Info.Name, c.Status, c.Vendor)
	if c.Status == verbs.RetryExceeded {
		return fmt.Errorf("%w: %w", transports.ErrDeadPath, err)
	}
	return err
}

// Fail moves the queue pairs to the error state. They are destroyed, and their
// memory reused, only when the device has flushed every request.
func (l *link) Fail(cause error) {
	if l.cause != nil {
		return
	}
	if l.recordQP != nil && l.chunkQP != nil { // set-up may fail before that
		l.last = l.Stats()
	}
	l.cause = cause
	for _, qp := range l.queuePairs() {
		if err := qp.Abort(); err != nil {
			l.cause = errors.Join(l.cause, err)
		}
	}
	l.Wake()
}

func (l *link) drain(now cc.Time) cc.Time {
	if l.closed {
		return cc.Never
	}
	if l.drainBy == 0 {
		l.drainBy = now.Add(drainLimit)
	}
	if now < l.drainBy && l.inFlight.Len()+l.posted.Len()+l.sending.Len()+l.receiving() > l.refused {
		return now.Add(drainPoll)
	}
	l.closed = true
	for _, qp := range l.queuePairs() {
		l.adapter.CloseQP(qp)
	}
	l.closeRecords()
	l.closeLandings()
	for l.sending.Len() > 0 {
		l.popChunk()
	}
	for _, b := range l.reserved {
		b.Release()
	}
	l.events.Closed(l.cause)
	return cc.Never
}

func (l *link) queuePairs() []verbs.QP {
	switch {
	case l.recordQP == nil:
		return nil
	case l.chunkQP == nil:
		return []verbs.QP{l.recordQP}
	}
	return []verbs.QP{l.recordQP, l.chunkQP}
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
	busy.Packets += other.Packets
	busy.Retransmissions += other.Retransmissions
	busy.Timeouts += other.Timeouts
	busy.Marks += other.Marks
	busy.Trims += other.Trims
	stats := l.adapter.Stats(busy)
	if l.soft != nil {
		stats.Progress = l.soft.Progress()
	}
	return stats
}

// postSends posts l.sends, signalling the last: a NIC frees the slots of the
// others only when a later completion is polled.
func (l *link) postSends(qp verbs.QP) error {
	if len(l.sends) == 0 {
		return nil
	}
	l.sends[len(l.sends)-1].Signaled = true
	n, err := qp.PostSend(l.sends)
	l.refused += len(l.sends) - n
	clear(l.sends) // their gather lists may lie in arrays that l.sges has outgrown
	clear(l.sges)
	l.sends, l.sges = l.sends[:0], l.sges[:0]
	return l.refusal(err)
}

// postRecvs posts l.recvs.
func (l *link) postRecvs(qp verbs.QP) error {
	if len(l.recvs) == 0 {
		return nil
	}
	n, err := qp.PostRecv(l.recvs)
	l.refused += len(l.recvs) - n
	clear(l.recvs)
	l.recvs = l.recvs[:0]
	return l.refusal(err)
}

func (l *link) refusal(err error) error {
	if err != nil {
		return fmt.Errorf("post to %s: %w", l.adapter.Info.Name, err)
	}
	return nil
}

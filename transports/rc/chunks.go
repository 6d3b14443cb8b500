package rc

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// chunks is the sending half of the queue pair that carries them.
//
// Memory that the device cannot use is staged: it passes through a registered buffer. Hardware
// takes a chunk before it has the credit to post it. So the copy hides the credit's round trip,
// and the endpoint announces chunks a whole window ahead.
type chunks struct {
	chunkQP                 *rdma.QP
	chunkDepth, chunkWindow int
	// chunkPrefix is empty unless both devices are soft.
	chunkPrefix []byte
	pacing      *pacing

	// sending have been taken and not completed, and have sendingSize bytes. The oldest is
	// number chunksDone, and the first postedChunks have been posted.
	sending                   ring.Queue[chunk]
	sendingSize, postedChunks int
	chunksDone                uint64
	// lent holds the users' pool buffers that those chunks are sent from.
	lent ring.Queue[*mem.Buffer]
}

type chunk struct {
	gather []verbs.SGE
	// stage holds the parts of the chunk that had to be copied.
	stage *mem.Buffer
	// lent counts the chunk's entries in chunks.lent.
	lent   int
	size   int // with its prefix
	sentAt cc.Time
	// inArena says that a NIC is to read the application's own memory. Until it is posted the chunk
	// then has a stage, staged or not, in case that memory is wanted back.
	inArena, staged bool
}

func (l *link) hasChunk() bool {
	return l.sending.Len() > l.postedChunks || l.probeDue || l.end.Pending()&transports.Chunks != 0
}

// postChunks returns when there will be more to do.
func (l *link) postChunks(now cc.Time) (cc.Time, error) {
	next := cc.Never
	for next == cc.Never && l.takeChunk() {
		if l.soft == nil && l.sending.At(l.sending.Len()-1).stage != nil {
			next = wheel.Now // after a copy, others have their turn
		}
	}
	for l.postedChunks+l.postedProbes < l.chunkDepth {
		if l.addProbe() {
			continue
		}
		if l.postedChunks == l.sending.Len() || !l.peerIsSoft && l.credits.chunks == 0 {
			break
		}
		c := l.sending.At(l.postedChunks)
		if l.pacing != nil {
			allowed, at := l.pacing.allows(now)
			if !allowed {
				next = min(next, at)
				break
			}
			l.pacing.sent(now, c.size)
		}
		l.addChunk(l.postedChunks)
		if c.inArena && !c.staged {
			l.unstage(c)
		}
		c.sentAt = now
		l.postedChunks++
		l.credits.chunks--
		l.probeAfter--
	}
	return next, l.postSends(l.chunkQP)
}

// addChunk prepares a SEND. Each is signalled: its completion frees a stage, or ends a caller's wait.
func (l *link) addChunk(index int) {
	id := chunkSend.id(l.chunksDone + uint64(index))
	l.shared.sends = append(l.shared.sends, verbs.Send{ID: id, Gather: l.sending.At(index).gather, Signaled: true, Awaited: true})
}

// takeChunk reports whether it took one from the endpoint.
func (l *link) takeChunk() bool {
	if l.end.Pending()&transports.Chunks == 0 || l.sending.Len() == l.chunkDepth || l.windowIsFull() {
		return false
	}
	var stage *mem.Buffer
	credited := l.peerIsSoft || l.credits.chunks > l.sending.Len()-l.postedChunks
	if l.soft == nil {
		stage = l.take(forChunks, l.sizes.chunk, credited)
		if stage == nil {
			return false
		}
	} else if !credited {
		return false // only what is posted can be detached
	}
	s := l.shared
	var ok bool
	s.pieces, ok = l.end.NextChunk(append(s.pieces[:0], l.chunkPrefix))
	if !ok {
		l.give(forChunks, stage)
		return false
	}
	c := l.sending.Extend()
	*c = chunk{gather: c.gather[:0], stage: stage}
	l.gather(c, s.pieces)
	clear(s.pieces)
	l.sendingSize += c.size
	return true
}

// Detach has nothing to do where hardware reads a stage, or a buffer that the link holds.
func (l *link) Detach(chunk uint64, unread bool) {
	index := int(chunk - l.chunksDone)
	switch inArena := index < l.sending.Len() && l.sending.At(index).inArena; {
	case inArena && index >= l.postedChunks:
		l.restage(l.sending.At(index))
	case inArena:
		l.pin(chunk+1, 0)
	case l.cause != nil || l.soft == nil:
	case unread:
		l.soft.Fill(chunkSend.id(chunk), driver.Zeros[:])
	default:
		l.chunkQP.Detach(chunkSend.id(chunk))
	}
}

func (l *link) chunksSent(now cc.Time, serial uint64) {
	for ; l.cause == nil && l.chunksDone <= serial; l.chunksDone++ {
		if c := l.sending.At(0); l.pacing != nil {
			l.pacing.delivered(now, c.sentAt, c.size)
		}
		l.popChunk()
		l.postedChunks--
		l.end.ChunkSent()
	}
	l.quietSince[forChunks] = 0
	l.unpin(false)
	if l.hasChunk() {
		l.Wake()
	}
}

// windowIsFull lets a soft device have enough to go on with while it repairs a loss.
func (l *link) windowIsFull() bool {
	return l.sendingSize >= l.chunkWindow && (l.soft == nil || l.sendingSize >= 3*int(l.chunkQP.Stats().Window))
}

func (l *link) popChunk() {
	c := l.sending.At(0)
	l.sendingSize -= c.size
	l.unstage(c)
	for range c.lent {
		l.lent.Pop().Release()
	}
	clear(c.gather)
	l.sending.Skip()
}

func (l *link) unstage(c *chunk) {
	if l.soft != nil {
		c.stage.Release()
	} else {
		l.give(forChunks, c.stage)
	}
	c.stage = nil
}

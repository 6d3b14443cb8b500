package rc

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// chunks is the sending half of the queue pair that carries them.
//
// Memory that the device cannot use is staged: it passes through a registered
// chunk. One in each direction is the link's own; more come from the pool while
// it has them to spare.
type chunks struct {
	chunkQP verbs.QP
	pacing  *pacing

	// sending have been posted and not completed, and have sendingSize bytes. The oldest is
	// number chunksDone.
	sending     ring.Queue[chunk]
	sendingSize int
	chunksDone  uint64
	pieces      [][]byte
	// lent holds the users' pool buffers that those chunks are sent from.
	lent      ring.Queue[*mem.Buffer]
	sendStage *mem.Buffer
}

type chunk struct {
	// stage holds the parts of the chunk that had to be copied.
	stage *mem.Buffer
	// lent counts the chunk's entries in chunks.lent.
	lent   int
	size   int // with its prefix
	sentAt cc.Time
}

// stage returns a registered buffer for a chunk, or nil until one completes.
func (l *link) stage(own *mem.Buffer) *mem.Buffer {
	if !own.Shared() {
		own.Retain()
		return own
	}
	return l.adapter.Memory.Spare(l.sizes.chunk)
}

func (l *link) hasChunkRoom() bool {
	depth := chunkDepth
	if l.soft != nil {
		depth = softChunkDepth
	}
	return l.sending.Len() < depth && l.sendingSize < chunkDepth*l.sizes.chunk && (l.peerIsSoft || l.credits.chunks > 0)
}

// postChunks returns when the controller will let more go.
func (l *link) postChunks(now cc.Time) (cc.Time, error) {
	next := cc.Never
	for l.end.Pending()&transports.Chunks != 0 && l.hasChunkRoom() {
		if l.pacing != nil {
			var allowed bool
			allowed, next = l.pacing.allows(now)
			if !allowed {
				break
			}
		}
		if !l.addChunk(now) {
			break
		}
	}
	return next, l.postSends(l.chunkQP)
}

func (l *link) addChunk(now cc.Time) bool {
	c := chunk{sentAt: now}
	if l.soft == nil {
		c.stage = l.stage(l.sendStage)
		if c.stage == nil {
			return false
		}
	}
	var ok bool
	l.pieces, ok = l.end.NextChunk(append(l.pieces[:0], plainPrefix))
	if !ok {
		c.stage.Release()
		return false
	}
	for _, piece := range l.pieces {
		c.size += len(piece)
	}
	if l.pacing != nil {
		l.pacing.sent(now, c.size)
	}
	first := len(l.sges)
	l.gather(&c)
	// Each is signalled: its completion frees a stage, or ends a caller's wait.
	id := chunkSend.id(l.chunksDone + uint64(l.sending.Len()))
	l.sends = append(l.sends, verbs.Send{ID: id, Gather: l.sges[first:], Signaled: true, Awaited: true})
	l.sending.Push(c)
	l.sendingSize += c.size
	l.credits.chunks--
	return true
}

// Detach has nothing to do on hardware, which reads a stage or a buffer that the link holds.
func (l *link) Detach(chunk uint64, unread bool) {
	switch {
	case l.cause != nil || l.soft == nil:
	case unread:
		l.soft.Fill(chunkSend.id(chunk), driver.Zeros[:])
	default:
		l.chunkQP.Detach(chunkSend.id(chunk))
	}
}

func (l *link) chunksSent(now cc.Time, serial uint64) {
	for ; l.chunksDone <= serial; l.chunksDone++ {
		c := l.popChunk()
		if l.cause != nil {
			continue
		}
		if l.pacing != nil {
			l.pacing.delivered(now, c.sentAt, c.size)
		}
		l.end.ChunkSent()
	}
	if l.end.Pending()&transports.Chunks != 0 {
		l.Wake()
	}
}

func (l *link) popChunk() chunk {
	c := l.sending.Pop()
	l.sendingSize -= c.size
	c.stage.Release()
	for range c.lent {
		l.lent.Pop().Release()
	}
	return c
}

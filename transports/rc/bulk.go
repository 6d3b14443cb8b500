package rc

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// bulk is the state of the bulk queue pair.
//
// Memory that the device cannot use is staged: it passes through a registered
// chunk. One in each direction is the link's own; more come from the pool while
// it has them to spare.
type bulk struct {
	bulkQP verbs.QP
	pacing *pacing

	// chunks have been posted and not completed; the oldest is number chunksDone.
	chunks     ring.Queue[chunk]
	chunksDone uint64
	pieces     [][]byte
	// lent holds the users' pool buffers that those chunks are sent from.
	lent ring.Queue[*mem.Buffer]
	// The oldest of landings is number landingsDone.
	landings     ring.Queue[landing]
	landingsDone uint64

	sendStage, recvStage *mem.Buffer
}

type chunk struct {
	// stage holds the parts of the chunk that had to be copied.
	stage *mem.Buffer
	// lent counts the chunk's entries in bulk.lent.
	lent   int
	size   int // with its prefix
	sentAt cc.Time
}

type landing struct {
	// buffer keeps alive what the device writes to. If that is a stage, the chunk
	// is then copied to into.
	buffer *mem.Buffer
	into   []byte
}

// stage returns a registered buffer for a chunk, or nil until one completes.
func (l *link) stage(own *mem.Buffer) *mem.Buffer {
	if own != nil && !own.Shared() {
		own.Retain()
		return own
	}
	return l.hub.Memory.Spare(l.sizes.chunk)
}

func (l *link) postLandings() error {
	for l.landings.Len() < bulkDepth {
		next, ok := l.mux.NextLanding()
		if !ok {
			break
		}
		at := landing{buffer: next.Owner}
		sge, usable := l.hub.Memory.SGE(next.Into, next.Owner)
		if !usable {
			if at = (landing{l.stage(l.recvStage), next.Into}); at.buffer == nil {
				break
			}
			sge, _ = l.hub.Memory.SGE(at.buffer.Bytes()[:len(next.Into)], at.buffer)
		} else if at.buffer != nil {
			at.buffer.Retain()
		}
		l.recvs = append(l.recvs, verbs.Recv{ID: l.landingID(l.landings.Len()), Head: l.prefixSink(), Into: sge})
		l.landings.Push(at)
		l.mux.Grant()
	}
	return l.postRecvs(l.bulkQP)
}

func (l *link) landingID(index int) uint64 { return bulkRecv.id(l.landingsDone + uint64(index)) }

// Divert has only to stop a copy on hardware, which never writes to a caller's memory.
func (l *link) Divert(index int) {
	if l.cause == nil {
		l.landings.At(index).into = nil
		l.bulkQP.Detach(l.landingID(index))
	}
}

func (l *link) chunkArrived(n int) error {
	at := l.landings.Pop()
	l.landingsDone++
	defer at.buffer.Release()
	if l.cause != nil {
		return nil
	}
	if n -= prefixSize; n < 0 {
		return errors.New("the peer broke the protocol: a chunk has no prefix")
	}
	if at.into != nil {
		copy(at.into, at.buffer.Bytes()[:n])
	}
	l.Wake() // there is room to grant another
	return l.mux.Landed(n)
}

// postChunks fills grants, and returns when the controller will let more go.
func (l *link) postChunks(now cc.Time) (cc.Time, error) {
	next := cc.Never
	for l.chunks.Len() < bulkDepth {
		size, ok := l.mux.NextChunk()
		if !ok {
			break
		}
		if l.pacing != nil {
			if ok, next = l.pacing.allows(now); !ok {
				break
			}
		}
		c := chunk{size: prefixSize + size, sentAt: now}
		if !l.hub.Info.Soft {
			if c.stage = l.stage(l.sendStage); c.stage == nil {
				break
			}
		}
		if l.pacing != nil {
			l.pacing.sent(now, c.size)
		}
		first := len(l.sges)
		l.gather(&c)
		// Each is signalled: its completion frees a stage, or ends a caller's wait.
		l.sends = append(l.sends, verbs.Send{ID: l.chunkID(l.chunks.Len()), Gather: l.sges[first:], Signaled: true, Awaited: true})
		l.chunks.Push(c)
	}
	return next, l.postSends(l.bulkQP)
}

func (l *link) chunkID(index int) uint64 { return bulkSend.id(l.chunksDone + uint64(index)) }

// A filled queue pair can send other bytes in place of a pending request's.
type filled interface {
	Fill(id uint64, filler []byte)
}

func (l *link) Detach(index int, filler []byte) {
	switch qp, ok := l.bulkQP.(filled); {
	case l.cause != nil: // it has stopped using its chunks, and no longer counts them
	case ok && filler != nil:
		qp.Fill(l.chunkID(index), filler)
	default:
		l.bulkQP.Detach(l.chunkID(index))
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
		l.mux.ChunkSent()
	}
	if _, more := l.mux.NextChunk(); more {
		l.Wake()
	}
}

func (l *link) popChunk() chunk {
	c := l.chunks.Pop()
	c.stage.Release()
	for range c.lent {
		l.lent.Pop().Release()
	}
	return c
}

func (l *link) closeBulk() {
	for l.chunks.Len() > 0 {
		l.popChunk()
	}
	for l.landings.Len() > 0 {
		l.landings.Pop().buffer.Release()
	}
}

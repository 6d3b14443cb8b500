package rc

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// landings is the receiving half of the queue pair that carries chunks.
//
// Hardware posts a receive for each chunk that records have announced, and sends a credit for it.
type landings struct {
	// landing are posted. The oldest is number landingsDone.
	landing      ring.Queue[landing]
	landingsDone uint64
	// unstaged is a landing that waits for a stage.
	unstaged []byte
	// sink is where the prefixes of chunks land, unread.
	sink []byte
}

type landing struct {
	sge verbs.SGE
	// buffer keeps alive what the device writes to. If into is set that is a stage, from
	// which the chunk is then copied.
	buffer *mem.Buffer
	into   []byte
	// inArena says that a NIC writes to the application's own memory.
	inArena bool
}

// supplyLandings is a soft device's way to get receives.
func (l *link) supplyLandings(now cc.Time, missing int) {
	l.adapter.Complete(now) // the record that announces the chunk may have just arrived
	for ; missing > 0 && l.cause == nil && l.landing.Len() < l.chunkDepth; missing-- {
		into, _ := l.end.NextLanding()
		if into == nil {
			break
		}
		l.addLanding(landing{}, verbs.SGE{Data: into})
	}
	l.check(l.postRecvs(l.chunkQP))
}

// postLandings is for hardware.
func (l *link) postLandings() error {
	for l.mayPostLanding() && l.addAnnounced() {
		l.owed.chunks++
	}
	return l.postRecvs(l.chunkQP)
}

func (l *link) mayPostLanding() bool {
	if l.awaitsProbe {
		return l.landing.Len()+1 < l.chunkDepth
	}
	return l.landing.Len() < l.chunkDepth
}

// addAnnounced prepares the receive of the next announced chunk, if it can.
func (l *link) addAnnounced() bool {
	if l.unstaged == nil {
		if l.end.Pending()&transports.Landings == 0 {
			return false
		}
		into, owner := l.end.NextLanding()
		if into == nil {
			return false
		}
		if sge, usable := l.adapter.Memory.SGE(into, owner); usable {
			owner.Retain()
			l.addLanding(landing{buffer: owner}, sge)
			return true
		}
		if sge, usable := l.adapter.Memory.InArena(into); usable {
			l.addLanding(landing{inArena: true}, sge)
			return true
		}
		l.unstaged = into
	}
	stage := l.take(forLandings, len(l.unstaged), true)
	if stage == nil {
		return false
	}
	sge, _ := l.adapter.Memory.SGE(stage.Bytes()[:len(l.unstaged)], stage)
	l.addLanding(landing{buffer: stage, into: l.unstaged}, sge)
	l.unstaged = nil
	return true
}

func (l *link) addLanding(at landing, sge verbs.SGE) {
	id := chunkRecv.id(l.landingsDone + uint64(l.landing.Len()))
	l.shared.recvs = append(l.shared.recvs, verbs.Recv{ID: id, Head: verbs.SGE{Data: l.sink}, Into: sge})
	at.sge = sge
	l.landing.Push(at)
}

// Divert has only to stop a copy on hardware, unless that writes to an arena.
func (l *link) Divert(chunk uint64) {
	switch index := int(chunk - l.landingsDone); {
	case index < l.landing.Len() && l.landing.At(index).inArena:
		l.pin(0, chunk+1)
	case l.cause != nil:
	case l.soft != nil:
		l.chunkQP.Detach(chunkRecv.id(chunk))
	case index < l.landing.Len():
		l.landing.At(index).into = make([]byte, len(l.landing.At(index).into))
	default:
		l.unstaged = make([]byte, len(l.unstaged))
	}
}

func (l *link) chunkArrived(n int) error {
	if l.cause != nil {
		return nil
	}
	at := l.landing.Pop()
	l.landingsDone++
	l.quietSince[forLandings] = 0
	n -= len(l.chunkPrefix)
	if at.into != nil {
		copy(at.into, at.buffer.Bytes()[:n])
	}
	l.releaseLanding(at)
	l.unpin(false)
	if l.soft == nil {
		l.Wake() // there is room to post another
	}
	if n < 0 {
		return errors.New("the peer broke the protocol: a chunk has no prefix")
	}
	return l.end.Landed(n)
}

func (l *link) releaseLanding(at landing) {
	if at.into != nil {
		l.give(forLandings, at.buffer)
	} else {
		at.buffer.Release()
	}
}

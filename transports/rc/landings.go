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
// Hardware posts a receive for each chunk that records have announced. While they have
// announced none it keeps one posted on its stage, so that a large message need not wait a
// round trip for its first credit.
type landings struct {
	// receives are posted. The oldest is number landingsDone.
	receives     ring.Queue[landing]
	landingsDone uint64
	// unplaced says that the only receive, or the one that has just completed with early
	// bytes, has no landing yet. unstaged has a landing that waits for a stage.
	unplaced bool
	early    *int
	unstaged []byte

	recvStage *mem.Buffer
	// sink is where the prefixes of chunks land, unread.
	sink verbs.SGE
}

type landing struct {
	// buffer keeps alive what the device writes to. If that is a stage, the chunk
	// is then copied to into.
	buffer *mem.Buffer
	staged bool
	into   []byte
}

// supplyLandings is a soft device's way to get receives.
func (l *link) supplyLandings(now cc.Time, missing int) {
	l.adapter.Complete(now) // the record that announces the chunk may have just arrived
	for ; missing > 0 && l.cause == nil && l.receives.Len() < softChunkDepth; missing-- {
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
	if err := l.place(); err != nil {
		return err
	}
	before := l.receives.Len()
	for !l.unplaced && l.receives.Len() < chunkDepth {
		if !l.addAnnounced() {
			break
		}
	}
	if l.receives.Len() == 0 && l.unstaged == nil {
		l.unplaced = true
		l.addStaged(l.stage(l.recvStage), nil, l.sizes.chunk-prefixSize)
	}
	l.owed.chunks += l.receives.Len() - before
	return l.postRecvs(l.chunkQP)
}

// place gives the receive that was posted ahead of its announcement a landing.
func (l *link) place() error {
	if !l.unplaced || !l.announced() {
		return nil
	}
	l.receives.At(0).into, _ = l.end.NextLanding()
	l.unplaced = false
	if l.early == nil {
		return nil
	}
	n := *l.early
	l.early = nil
	return l.chunkArrived(n)
}

func (l *link) announced() bool { return l.end.Pending()&transports.Landings != 0 }

// addAnnounced prepares the receive of the next announced chunk, if it can.
func (l *link) addAnnounced() bool {
	if l.unstaged == nil {
		if !l.announced() {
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
		l.unstaged = into
	}
	stage := l.stage(l.recvStage)
	if stage != nil {
		l.addStaged(stage, l.unstaged, len(l.unstaged))
		l.unstaged = nil
	}
	return stage != nil
}

func (l *link) addStaged(stage *mem.Buffer, into []byte, size int) {
	sge, _ := l.adapter.Memory.SGE(stage.Bytes()[:size], stage)
	l.addLanding(landing{stage, true, into}, sge)
}

func (l *link) addLanding(at landing, sge verbs.SGE) {
	l.recvs = append(l.recvs, verbs.Recv{ID: chunkRecv.id(l.landingsDone + uint64(l.receives.Len())), Head: l.sink, Into: sge})
	l.receives.Push(at)
}

// Divert has only to stop a copy on hardware, which never writes to a caller's memory.
func (l *link) Divert(chunk uint64) {
	switch index := int(chunk - l.landingsDone); {
	case l.cause != nil:
	case l.soft != nil:
		l.chunkQP.Detach(chunkRecv.id(chunk))
	case index < l.receives.Len():
		l.receives.At(index).into = make([]byte, len(l.receives.At(index).into))
	default:
		l.unstaged = make([]byte, len(l.unstaged))
	}
}

func (l *link) chunkArrived(n int) error {
	if l.soft == nil {
		l.Wake() // there is room to post another
	}
	if l.unplaced && l.cause == nil {
		l.early = new(n)
		return nil
	}
	at := l.receives.Pop()
	l.landingsDone++
	defer at.buffer.Release()
	n -= prefixSize
	switch {
	case l.cause != nil:
		return nil
	case n < 0 || at.staged && n > len(at.into):
		return errors.New("the peer broke the protocol: a chunk has no prefix, or is larger than announced")
	case at.staged:
		copy(at.into, at.buffer.Bytes()[:n])
	}
	return l.end.Landed(n)
}

// receiving counts the receives that the device has yet to complete.
func (l *link) receiving() int {
	if l.early != nil {
		return 0
	}
	return l.receives.Len()
}

func (l *link) closeLandings() {
	for l.receives.Len() > 0 {
		l.receives.Pop().buffer.Release()
	}
	l.unstaged = nil
}

package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	queue "github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// batchSize is about the most that a link reads or writes in one turn.
	batchSize = 128 << 10
	// A ring that has been idle for trimAfter gives its pages back, if it has used more than keepSize.
	trimAfter = 500 * time.Millisecond
	keepSize  = 8 << 10
)

// engines has drivers for the links that this process dialled, and others for those that it accepted.
var engines driver.Shared[bool, *engine]

// A link is one end of a pair of rings. Its Unix socket wakes the peer, and shows its end.
type link struct {
	engine  *engine
	driver  *driver.Link
	end     transports.Endpoint
	socket  int
	memory  []byte
	in, out ring
	pieces  [][]byte
	failed  bool

	// The oldest of loans is chunk number chunksSent.
	loans      queue.Queue[loan]
	chunksSent uint64
	peer       peer
	// landing is where the next chunk belongs, if that is placed.
	landing [][]byte
	placed  bool

	// polled and woken say that it is in the engine's lists. readAt is when it last had traffic.
	polled, woken bool
	readAt        cc.Time
	// starving says that it has something to send, and no room.
	starving bool
	// out had no pages at trimmedAt, and was at idleAt when the trimmer, if any, was set.
	trimmer           *time.Timer
	trimmedAt, idleAt uint64
}

// start owns socket and memory.
func start(s *transports.Setup, socket int, memory []byte, accepting bool) (transports.Link, error) {
	d, e, release, err := engines.Spread(accepting, s.Options.Pollers, newEngine)
	if err != nil {
		return nil, errors.Join(err, unix.Close(socket), unix.Munmap(memory))
	}
	l, setUp := &link{engine: e, socket: socket, memory: memory, in: newRing(memory, 1), out: newRing(memory, 0)}, s.Socket
	if accepting {
		l.in, l.out = l.out, l.in
	}
	l.peer = peerOf(socket)
	l.peer.markAddress, l.peer.markValue = l.in.markAddress, l.in.markValue
	if l.peer.sameUser {
		l.out.markAddress.Store(addressOf(mark()))
		l.out.markValue.Store(binary.LittleEndian.Uint64(mark()))
	}
	d.Do(func() {
		l.driver = d.NewLink(l, accepting, func() {
			_, _ = setUp.Close(), unix.Munmap(memory) // nothing is left to flush
			l.peer.close()
			release()
		})
	})
	l.driver.SetInfo(transports.Info{Transport: Transport{}.Name()})
	return l.driver, nil
}

func (l *link) Sizes() (record, chunk int) { return maxRecord, maxChunk }
func (l *link) Alloc(n int) *mem.Buffer    { return mem.Get(n) }
func (l *link) Stats() transports.Stats    { return transports.Stats{} }

func (l *link) Attach(e transports.Endpoint) {
	l.end = e
	l.engine.add(l)
}

func (l *link) Wake() {
	if !l.woken && l.end != nil {
		l.woken = true
		l.engine.woken = append(l.engine.woken, l)
	}
}

func (l *link) Fail(cause error) {
	if l.failed {
		return
	}
	l.failed = true
	for i := range l.loans.Len() { // the peer may read on after the memory is given back
		l.recall(l.loans.At(i))
	}
	if l.trimmer != nil {
		l.trimmer.Stop()
	}
	l.engine.remove(l)
	_ = unix.Close(l.socket) // the descriptor is gone whatever it says
	l.driver.Closed(cause)
}

// write sends a batch, and reports whether there is more.
func (l *link) write() (more bool) {
	before := l.out.position
	l.starving = false
	for wrote := true; wrote && l.out.position-before < batchSize; {
		wrote = l.writeEntry()
	}
	if l.out.position == before {
		return false
	}
	if take(l.out.parked) {
		l.ring()
	}
	if l.trimmer == nil && l.out.position-l.trimmedAt > keepSize {
		l.trimLater()
	}
	return l.out.position-before >= batchSize
}

func (l *link) writeEntry() bool {
	switch pending := l.end.Pending(); {
	case pending&transports.Records != 0 && l.awaitRoom(maxRecord):
		record := l.end.NextRecord()
		l.out.write(kindRecord, record.Bytes())
		record.Release()
	case pending&transports.Chunks != 0 && l.awaitRoom(maxChunk+maxRecord): // a record may follow at once
		l.writeChunk()
	default:
		return false
	}
	return true
}

// awaitRoom reports whether there is room. If not, the engine looks again while it polls the
// link, and otherwise when the peer rings.
func (l *link) awaitRoom(size int) bool {
	if l.out.hasRoom(size) {
		return true
	}
	l.starving = true
	l.engine.poll(l)
	return false
}

// read takes a batch, and reports whether there was any.
func (l *link) read() bool {
	before := l.in.position
	for l.in.position-before < batchSize {
		kind, entry, err := l.in.next()
		switch kind {
		case kindRecord:
			err = l.end.Receive(entry)
		case kindChunk:
			err = l.land(entry)
		case kindLoan:
			var landed bool
			if landed, err = l.borrow(entry); !landed {
				kind, l.in.position = 0, l.in.position-uint64(span(len(entry)))
			}
		}
		if err != nil {
			l.Fail(err)
			return true
		}
		if kind == 0 {
			break
		}
	}
	if l.in.position == before {
		return false
	}
	if l.in.finish() {
		l.ring()
	}
	return true
}

// hasRoomAgain reports whether the peer has read since the link found no room.
func (l *link) hasRoomAgain() bool {
	return l.starving && min(l.out.consumed.Load(), l.out.position)+ringSize != l.out.limit
}

// park has the peer ring for whatever the link waits for. It must be looked at once more.
func (l *link) park() {
	l.in.parked.Store(1)
	if l.starving || l.loans.Len() > 0 {
		l.out.starved.Store(1)
	}
}

var bell = []byte{1}

// ring wakes the peer. If the socket is full, it has been woken already.
func (l *link) ring() { _ = unix.Sendto(l.socket, bell, unix.MSG_NOSIGNAL, nil) }

// answer takes the peer's rings, or its end.
func (l *link) answer() {
	var rings [64]byte
	n, err := unix.Read(l.socket, rings[:])
	switch {
	case n > 0 || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
		l.engine.poll(l)
	case err == nil || errors.Is(err, unix.ECONNRESET):
		// What it wrote before it closed still counts, but it may go on writing for ever.
		for more, end := true, l.in.position+ringSize; more && l.in.position < end && !l.failed; {
			more = l.read()
		}
		l.Fail(transports.ErrPeerClosed)
	default:
		l.Fail(fmt.Errorf("lost the peer: %w", err))
	}
}

func (l *link) trimLater() {
	l.idleAt, l.trimmer = l.out.position, time.AfterFunc(trimAfter, func() { l.driver.Do(l.trim) })
}

// trim frees the pages of an empty ring. They then read as zeros, which is an empty ring too.
func (l *link) trim() {
	if l.out.position != l.idleAt || l.out.consumed.Load() != l.out.position {
		l.idleAt = l.out.position
		l.trimmer.Reset(trimAfter)
		return
	}
	_ = unix.Madvise(l.out.data, unix.MADV_REMOVE) // at worst they stay
	l.trimmer, l.trimmedAt = nil, l.out.position
}

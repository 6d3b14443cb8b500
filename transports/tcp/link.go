package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/internal/poll"
	"github.com/verbatim-rpc/verbatim/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// Both lanes share the byte stream, as records that start with a lane and a length.
const (
	prefixSize = 8
	laneEager  = 1
	laneBulk   = 2

	maxRecord = 40<<10 - prefixSize
	chunkSize = mux.MaxChunk
	// maxLandings bounds the bulk bytes that a small message can queue behind.
	maxLandings = 8
	maxIovecs   = 1024
)

// A link is one TCP connection.
type link struct {
	endpoint *endpoint
	fd       int
	mux      *mux.Mux
	timer    wheel.Timer
	failed   bool
	reader

	// unwritten is the rest of one write: an eager record, held in record, then a
	// chunk with its prefix.
	unwritten, pieces [][]byte
	record            *mem.Buffer
	hasChunk          bool
	chunkPrefix       [prefixSize]byte
	// blocked says that the socket is full, and is watched for room.
	blocked bool
}

func (l *link) Wake()                   { l.endpoint.timers.Wake(&l.timer, wheel.Now) }
func (l *link) Alloc(n int) *mem.Buffer { return mem.Get(n) }
func (l *link) Stats() transports.Stats { return transports.Stats{} }

func (l *link) Detach(int, []byte) { l.unwritten = [][]byte{slices.Concat(l.unwritten...)} }

func (l *link) Fail(cause error) {
	if l.failed {
		return
	}
	l.failed = true
	l.endpoint.remove(l)
	_ = unix.Close(l.fd) // the descriptor is gone whatever it says
	l.record.Release()
	l.record, l.unwritten, l.pieces, l.reader = nil, nil, nil, reader{}
	l.mux.Close(cause)
}

func (l *link) failIO(err error) {
	if errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		l.Fail(transports.ErrPeerClosed)
	} else {
		l.Fail(fmt.Errorf("lost the peer: %w", err))
	}
}

// Flush makes one write.
func (l *link) Flush(cc.Time) cc.Time {
	if l.failed {
		return cc.Never
	}
	l.grant()
	if len(l.unwritten) == 0 && !l.gather() {
		return cc.Never
	}
	n, err := writev(l.fd, l.unwritten[:min(len(l.unwritten), maxIovecs)])
	full := errors.Is(err, unix.EAGAIN)
	if err != nil && !full && !errors.Is(err, unix.EINTR) {
		l.failIO(err)
		return cc.Never
	}
	if full != l.blocked {
		l.blocked = full
		if err := l.endpoint.set.Change(poll.Interest{FD: l.fd, Write: full}); err != nil {
			l.Fail(err)
		}
	}
	if full || l.failed {
		return cc.Never
	}
	l.advance(max(n, 0))
	if _, more := l.mux.NextChunk(); more || len(l.unwritten) > 0 || l.mux.Pending() {
		return wheel.Now
	}
	return cc.Never
}

// gather prepares a write, and reports whether there is one.
func (l *link) gather() bool {
	if l.mux.Pending() {
		l.record = mem.Get(prefixSize + maxRecord)
		record := l.record.Bytes()
		n := l.mux.Pack(record[prefixSize:])
		putPrefix(record, laneEager, n)
		l.pieces = append(l.pieces, record[:prefixSize+n])
	}
	if size, ok := l.mux.NextChunk(); ok {
		putPrefix(l.chunkPrefix[:], laneBulk, size)
		l.pieces, l.hasChunk = l.mux.TakeChunk(append(l.pieces, l.chunkPrefix[:])), true
	}
	l.unwritten = l.pieces
	return len(l.pieces) > 0
}

// advance drops n bytes that were written.
func (l *link) advance(n int) {
	for len(l.unwritten) > 0 && n >= len(l.unwritten[0]) {
		n -= len(l.unwritten[0])
		l.unwritten = l.unwritten[1:]
	}
	if len(l.unwritten) > 0 {
		l.unwritten[0] = l.unwritten[0][n:]
		return
	}
	clear(l.pieces)
	l.record.Release()
	l.pieces, l.record = l.pieces[:0], nil
	if l.hasChunk {
		l.hasChunk = false
		l.mux.ChunkSent()
	}
}

func putPrefix(b []byte, lane uint32, size int) {
	binary.LittleEndian.PutUint64(b, uint64(lane)|uint64(size)<<32)
}

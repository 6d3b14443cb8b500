package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// Both lanes share the byte stream, as records that start with a lane and a length.
const (
	prefixSize = 8
	laneRecord = 1
	laneChunk  = 2

	maxRecord = 32 << 10
	chunkSize = driver.MaxChunk
	// maxBatch is the most records in one write.
	maxBatch  = 8
	maxIovecs = 1024
)

// A link is one TCP connection.
type link struct {
	engine  *engine
	driver  *driver.Link
	end     transports.Endpoint
	fd      int
	silence *tcpinfo.Watch
	timer   wheel.Timer
	failed  bool
	// progress counts the bytes of chunks, and of any write that had stalled on a full socket.
	progress uint64
	stalled  bool
	kernel   kernelStats
	reader

	// unwritten is the rest of pieces, which are one write: records, and then maybe a chunk.
	unwritten, pieces [][]byte
	records           []*mem.Buffer
	prefixes          [maxBatch + 1][prefixSize]byte
	hasChunk          bool
	// blocked says that the socket is full, and is watched for room.
	blocked bool
}

func (l *link) Wake()                      { l.engine.timers.Wake(&l.timer, wheel.Now) }
func (l *link) Alloc(n int) *mem.Buffer    { return mem.Get(n) }
func (l *link) Sizes() (record, chunk int) { return maxRecord, chunkSize }
func (l *link) Detach(uint64, bool)        { l.unwritten = [][]byte{slices.Concat(l.unwritten...)} }

func (l *link) Attach(e transports.Endpoint) {
	l.end = e
	l.engine.add(l)
}

func (l *link) Fail(cause error) {
	if l.failed {
		return
	}
	l.failed = true
	l.silence.Stop()
	l.engine.remove(l)
	_ = unix.Close(l.fd) // the descriptor is gone whatever it says
	l.releaseWrite()
	l.unwritten, l.reader = nil, reader{}
	l.driver.Closed(cause)
}

func isReset(err error) bool { return errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) }

func (l *link) failIO(err error) {
	if isReset(err) {
		l.Fail(transports.ErrPeerClosed)
	} else {
		l.Fail(fmt.Errorf("lost the peer: %w", err))
	}
}

// Flush makes one write.
func (l *link) Flush(cc.Time) cc.Time {
	if l.failed || l.end == nil {
		return cc.Never
	}
	if len(l.unwritten) == 0 && !l.gather() {
		return cc.Never
	}
	n, err := l.engine.io.write(l.fd, l.unwritten[:min(len(l.unwritten), maxIovecs)])
	full := errors.Is(err, unix.EAGAIN)
	if err != nil && !full && !errors.Is(err, unix.EINTR) {
		for more := isReset(err); more && !l.failed; { // the peer's last replies may be here
			more = l.read()
		}
		l.failIO(err)
		return cc.Never
	}
	l.stalled = l.stalled || full
	if full != l.blocked {
		l.blocked = full
		if err := l.engine.set.Change(poll.Interest{FD: l.fd, Write: full}); err != nil {
			l.Fail(err)
		}
	}
	if full || l.failed {
		return cc.Never
	}
	l.silence.Wrote()
	l.advance(max(n, 0))
	if len(l.unwritten) > 0 || l.end.Pending()&(transports.Records|transports.Chunks) != 0 {
		return wheel.Now
	}
	return cc.Never
}

// gather prepares a write, and reports whether there is one.
func (l *link) gather() bool {
	for len(l.records) < maxBatch && l.end.Pending()&transports.Records != 0 {
		record := l.end.NextRecord()
		l.pieces = append(l.pieces, l.prefix(laneRecord, len(record.Bytes())), record.Bytes())
		l.records = append(l.records, record)
	}
	if l.end.Pending()&transports.Chunks != 0 {
		at, size := len(l.pieces), 0
		l.pieces, l.hasChunk = l.end.NextChunk(append(l.pieces, nil))
		for _, piece := range l.pieces[at:] {
			size += len(piece)
		}
		l.pieces[at] = l.prefix(laneChunk, size)
	}
	l.unwritten = l.pieces
	return len(l.pieces) > 0
}

// prefix returns that of what follows l.records.
func (l *link) prefix(lane uint32, size int) []byte {
	b := l.prefixes[len(l.records)][:]
	binary.LittleEndian.PutUint64(b, uint64(lane)|uint64(size)<<32)
	return b
}

// advance drops n bytes that were written.
func (l *link) advance(n int) {
	if l.hasChunk || l.stalled {
		l.progress += uint64(n)
	}
	for len(l.unwritten) > 0 && n >= len(l.unwritten[0]) {
		n -= len(l.unwritten[0])
		l.unwritten = l.unwritten[1:]
	}
	if len(l.unwritten) > 0 {
		l.unwritten[0] = l.unwritten[0][n:]
		return
	}
	l.releaseWrite()
	l.stalled = false
	if l.hasChunk {
		l.hasChunk = false
		l.end.ChunkSent()
	}
}

func (l *link) releaseWrite() {
	for _, record := range l.records {
		record.Release()
	}
	clear(l.records)
	clear(l.pieces)
	l.pieces, l.records = l.pieces[:0], l.records[:0]
}

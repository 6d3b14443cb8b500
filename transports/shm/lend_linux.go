package shm

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
)

// A chunk that lies in the application's arenas is lent: its entry says where, and the reader
// copies it from there. So each process writes only to its own memory. The entry has room for the
// bytes too. A writer that needs its memory back puts them there, and need not wait for the
// reader, which looks after its copy whether that has happened.
//
// The entry has its state, the number of its pieces, the pieces, and that room.
const (
	loanHeader, pieceSize = 16, 32
	maxPieces             = 64
	maxLoan               = loanHeader + maxPieces*pieceSize + maxChunk
	// Below these, the ring's two copies are the quicker.
	minLoan, minPiece = 8 << 10, 2 << 10
)

// The states of a loan.
const (
	loanOpen = iota
	loanTaken
	loanCopied
)

// A piece is memory of the writer's. If it has an inode, address is its offset in that file.
type piece struct {
	address, inode, descriptor, size uint64
}

// The ways in which a reader gets a piece. Yama, for one, forbids only the first. A reader that
// fails at a way refuses that from then on.
const (
	byKernel = 1 << iota
	byMapping
)

// waysOf returns those that the pieces in a loan's table need.
func waysOf(table []byte) (ways uint64) {
	for b := range slices.Chunk(table, pieceSize) {
		ways |= wayOf(parsePiece(b).inode != 0)
	}
	return ways
}

func wayOf(inFile bool) uint64 {
	if inFile {
		return byMapping
	}
	return byKernel
}

func (p piece) put(b []byte) {
	for i, n := range [...]uint64{p.address, p.inode, p.descriptor, p.size} {
		binary.LittleEndian.PutUint64(b[8*i:], n)
	}
}

func parsePiece(b []byte) piece {
	le := binary.LittleEndian
	return piece{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])}
}

// A loan is a chunk that has been written, and of which the endpoint has yet to hear. It has no
// pieces if it is in the ring, and only waits for those before it.
type loan struct {
	pieces [][]byte
	entry  []byte
	end    uint64
	ways   uint64
}

// lend writes a chunk as a loan, if it can be one.
func (l *link) lend(pieces [][]byte) bool {
	if !l.peer.sameUser || len(pieces) > maxPieces {
		return false
	}
	size, ways := 0, uint64(0)
	for _, data := range pieces {
		a, _ := arenas.Find(data)
		if a == nil {
			return false
		}
		size, ways = size+len(data), ways|wayOf(a.File != nil)
	}
	if size < max(minLoan, minPiece*len(pieces)) || l.out.refused.Load()&ways != 0 {
		return false
	}
	entry := l.out.begin(loanHeader + len(pieces)*pieceSize + size)
	word(entry, 0).Store(loanOpen)
	binary.LittleEndian.PutUint64(entry[8:], uint64(len(pieces)))
	for i, data := range pieces {
		p := piece{address: addressOf(data), size: uint64(len(data))}
		if a, offset := arenas.Find(data); a != nil && a.File != nil {
			p.address, p.inode, p.descriptor = uint64(offset), a.File.Inode, uint64(a.File.Descriptor)
		}
		p.put(entry[loanHeader+i*pieceSize:])
	}
	l.out.commit(kindLoan, len(entry))
	next := l.loans.Extend()
	*next = loan{pieces: append(next.pieces[:0], pieces...), entry: entry, end: l.out.position, ways: ways}
	return true
}

// writeChunk writes the endpoint's next chunk.
func (l *link) writeChunk() {
	l.pieces, _ = l.end.NextChunk(l.pieces[:0])
	defer clear(l.pieces)
	if l.lend(l.pieces) {
		return
	}
	l.out.write(kindChunk, l.pieces...)
	l.loans.Extend().end = 0
	l.collectLoans()
}

// collectLoans tells the endpoint of the chunks that are no longer needed, and reports whether
// there were any.
func (l *link) collectLoans() (collected bool) {
	refused := l.out.refused.Load()
	for l.loans.Len() > 0 {
		oldest := l.loans.At(0)
		if refused&oldest.ways != 0 {
			l.recall(oldest)
		}
		if len(oldest.pieces) > 0 && l.out.consumed.Load() < oldest.end {
			break
		}
		oldest.forget()
		l.loans.Skip()
		l.chunksSent++
		l.end.ChunkSent()
		collected = true
	}
	return collected
}

func (n *loan) forget() {
	clear(n.pieces)
	n.pieces, n.entry = n.pieces[:0], nil
}

func (l *link) Detach(chunk uint64, _ bool) {
	if i := chunk - l.chunksSent; !l.failed && i < uint64(l.loans.Len()) {
		l.recall(l.loans.At(int(i)))
	}
}

// recall puts a loan's bytes in the ring, unless the reader has them. Once it has, the entry's
// place may hold another.
func (l *link) recall(n *loan) {
	if len(n.pieces) > 0 && l.out.consumed.Load() < n.end {
		room := n.entry[loanHeader+len(n.pieces)*pieceSize:]
		for _, data := range n.pieces {
			room = room[copy(room, data):]
		}
		word(n.entry, 0).Swap(loanCopied)
		if take(l.out.parked) {
			l.ring()
		}
	}
	n.forget()
}

// borrow lands a loan. It reports false if that must wait for the writer to copy it.
func (l *link) borrow(entry []byte) (landed bool, err error) {
	if len(entry) < loanHeader {
		return false, errRing
	}
	count := binary.LittleEndian.Uint64(entry[8:])
	if count > maxPieces || loanHeader+int(count)*pieceSize > len(entry) {
		return false, errRing
	}
	state, table, room := word(entry, 0), entry[loanHeader:][:count*pieceSize], entry[loanHeader+count*pieceSize:]
	if err := l.findLanding(len(room)); err != nil {
		return false, err
	}
	ways := waysOf(table)
	if state.Load() == loanOpen && l.in.refused.Load()&ways == 0 && l.peer.read(l.landing, table) && state.CompareAndSwap(loanOpen, loanTaken) {
		return true, l.landed(len(room))
	}
	if state.Load() != loanCopied {
		if l.in.refused.Or(ways)&ways != ways {
			l.ring()
		}
		return false, nil
	}
	return true, l.land(room)
}

// findLanding sets l.landing to the size bytes where the next chunk belongs, unless it is set.
func (l *link) findLanding(size int) error {
	if !l.placed {
		if s, ok := l.end.(transports.Scatterer); ok {
			l.landing = s.NextLandings(l.landing)
		} else if into, _ := l.end.NextLanding(); into != nil {
			l.landing = append(l.landing, into)
		}
		l.placed = len(l.landing) > 0
	}
	for i, into := range l.landing {
		l.landing[i] = into[:min(len(into), size)]
		size -= len(l.landing[i])
	}
	if size > 0 || !l.placed {
		return errRing
	}
	return nil
}

// A consumer is an endpoint that can use some chunks where they lie, reading each byte once.
type consumer interface {
	Consume(chunk []byte) (used bool, err error)
}

func (l *link) land(chunk []byte) error {
	if c, ok := l.end.(consumer); ok && !l.placed {
		used, err := c.Consume(chunk)
		if used {
			return err
		}
	}
	if err := l.findLanding(len(chunk)); err != nil {
		return err
	}
	rest := chunk
	for _, into := range l.landing {
		rest = rest[memcopy.Bulk(into, rest):]
	}
	return l.landed(len(chunk))
}

func (l *link) landed(size int) error {
	clear(l.landing)
	l.landing, l.placed = l.landing[:0], false
	return l.end.Landed(size)
}

// Divert matters only to a loan that waits: any other chunk lands in one step.
func (l *link) Divert(uint64) {
	if l.placed {
		clear(l.landing)
		l.landing = append(l.landing[:0], heap.Uninitialized(maxChunk))
	}
}

// peerOf finds the process at the other end of a Unix socket.
func peerOf(socket int) peer {
	who, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return peer{}
	}
	return peer{pid: int(who.Pid), sameUser: who.Pid > 0 && int(who.Uid) == unix.Geteuid()}
}

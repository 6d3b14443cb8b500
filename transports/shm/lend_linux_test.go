package shm

import (
	"bytes"
	"os"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
)

// A loan's pieces are whatever the peer wrote. One that cannot be read is refused, and then comes in the ring.
func TestBadLoansAreRefused(t *testing.T) {
	arena, own := must(arenas.New(1<<16)), bytes.Repeat([]byte{7}, 100)
	defer arena.Close()
	copy(arena.Memory[8:], own)
	inode, file := arena.File.Inode, uint64(arena.File.Descriptor)
	for _, c := range []struct {
		name                 string
		piece                piece
		otherUser, otherMark bool
		want                 bool
	}{
		{name: "of a file", piece: piece{8, inode, file, 100}, want: true},
		{name: "of other memory", piece: piece{addressOf(own), 0, 0, 100}, want: true},
		{name: "of another user", piece: piece{8, inode, file, 100}, otherUser: true},
		{name: "of a process that has been replaced", piece: piece{addressOf(own), 0, 0, 100}, otherMark: true},
		{name: "of another file", piece: piece{8, inode + 1, file, 100}},
		{name: "past the end", piece: piece{1<<16 - 99, inode, file, 100}},
		{name: "that overflows", piece: piece{1<<64 - 1, inode, file, 100}},
		{name: "of no memory", piece: piece{0, 0, 0, 100}},
		{name: "too short", piece: piece{8, inode, file, 99}},
		{name: "too long", piece: piece{8, inode, file, 101}},
	} {
		p := peer{pid: os.Getpid(), sameUser: !c.otherUser, markAddress: new(atomic.Uint64), markValue: new(atomic.Uint64)}
		p.markAddress.Store(addressOf(mark()))
		if !c.otherMark {
			p.markValue.Store(word(mark(), 0).Load())
		}
		table, into := make([]byte, pieceSize), make([]byte, 100)
		c.piece.put(table)
		if got := p.read([][]byte{into[:30], into[30:]}, table); got != c.want || got && !bytes.Equal(into, own) {
			t.Errorf("a loan %s was taken: %v", c.name, got)
		}
		p.close()
	}
}

func TestARefusalEndsOnlyLoansOfItsKind(t *testing.T) {
	arenaFor := map[uint64]*arenas.Arena{byMapping: must(arenas.New(minLoan)), byKernel: must(arenas.Register(make([]byte, minLoan)))}
	for needs, arena := range arenaFor {
		defer arena.Close()
		for refused := range arenaFor {
			l := link{out: newRing(make([]byte, memorySize), 0), peer: peer{sameUser: true}}
			l.out.refused.Store(refused)
			if lent := l.out.hasRoom(maxLoan) && l.lend([][]byte{arena.Memory}); lent != (needs != refused) {
				t.Errorf("a chunk that needs way %d was lent to a reader that refuses way %d: %v", needs, refused, lent)
			} else if lent && waysOf(l.loans.At(0).entry[loanHeader:][:pieceSize]) != needs {
				t.Errorf("the reader would not take the loan for one of way %d", needs)
			}
		}
	}
}

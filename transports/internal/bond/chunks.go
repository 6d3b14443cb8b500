package bond

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

// A sender has up to maxChunks that the peer has not acknowledged, and gives a member more while
// that has less than memberWindow bytes.
const maxChunks, memberWindow = 64, 2 << 20

type chunksOut struct {
	// The oldest of out is number released. The peer has all before peerLanded.
	out                  ring.Queue[chunk]
	released, peerLanded uint64
	// orphans says that some may have lost their member.
	orphans bool
}

type chunk struct {
	pieces [][]byte
	size   int
	// member is the one that it was last given to, unless that has failed. It is busy until the
	// member has finished with it, and is that one's chunk number index.
	member *member
	index  uint64
	busy   bool
}

type memberOut struct {
	// assigned has the numbers of its chunks, of load bytes. The peer has been told of the first
	// announced, and the link has the first taken. The oldest is the link's chunk number sent.
	assigned               ring.Queue[uint64]
	announced, taken, load int
	sent                   uint64
}

func (b *Bond) chunkAt(number uint64) *chunk { return b.out.At(int(number - b.released)) }

// assign gives members the chunks that have lost theirs, and then new ones while any has room.
func (b *Bond) assign() {
	if b.orphans && b.memberFor(nil) != nil {
		b.orphans = false
		for number := b.peerLanded; number < b.released+uint64(b.out.Len()); number++ {
			if b.chunkAt(number).member == nil {
				b.give(number)
			}
		}
	}
	for b.pending()&transports.Chunks != 0 && b.out.Len() < maxChunks && b.hasRoom() {
		c := b.out.Extend()
		c.pieces, _ = b.end.NextChunk(c.pieces[:0])
		c.size = 0
		for _, piece := range c.pieces {
			c.size += len(piece)
		}
		b.give(b.released + uint64(b.out.Len()) - 1)
	}
}

// hasRoom goes by the last chunk, since the next is likely to lie in the same memory.
func (b *Bond) hasRoom() bool {
	var pieces [][]byte
	if b.out.Len() > 0 {
		pieces = b.out.At(b.out.Len() - 1).pieces
	}
	m := b.memberFor(pieces)
	return m != nil && m.load < memberWindow
}

// memberFor picks, of the members that are nearest to the memory, the one with the least to do.
func (b *Bond) memberFor(pieces [][]byte) (best *member) {
	var arena *arenas.Arena
	if len(pieces) > 0 {
		arena, _ = arenas.Find(pieces[0])
	}
	for _, m := range b.members {
		switch {
		case m.failed():
		case best == nil, m.near(arena) && !best.near(arena), m.near(arena) == best.near(arena) && m.load < best.load:
			best = m
		}
	}
	return best
}

func (b *Bond) give(number uint64) {
	c := b.chunkAt(number)
	m := b.memberFor(c.pieces)
	c.member, c.index, c.busy = m, m.sent+uint64(m.assigned.Len()), true
	m.assigned.Push(number)
	m.load += c.size
	m.port.Wake()
}

// NextChunk implements [transports.Endpoint].
func (m *member) NextChunk(pieces [][]byte) ([][]byte, bool) {
	if m.failed() || m.taken == m.announced {
		return pieces, false
	}
	m.taken++
	return append(pieces, m.bond.chunkAt(*m.assigned.At(m.taken - 1)).pieces...), true
}

// ChunkSent implements [transports.Endpoint].
func (m *member) ChunkSent() {
	b := m.bond
	c := b.chunkAt(m.assigned.Pop())
	c.busy, m.load = false, m.load-c.size
	m.announced, m.taken, m.sent = m.announced-1, m.taken-1, m.sent+1
	b.releaseChunks()
	b.Wake()
}

func (b *Bond) releaseChunks() {
	for b.released < b.peerLanded && !b.out.At(0).busy {
		c := b.out.At(0)
		clear(c.pieces)
		c.member = nil
		b.out.Skip()
		b.released++
		b.end.ChunkSent()
		b.Wake()
	}
}

// withdrawChunks is for a member that has closed. Even what it had sent may not have been landed.
func (b *Bond) withdrawChunks(m *member) {
	for i := range b.out.Len() {
		if c := b.out.At(i); c.member == m {
			c.member, c.busy, b.orphans = nil, false, true
		}
	}
	b.releaseChunks()
}

// Detach implements [driver.Port].
func (b *Bond) Detach(number uint64, unread bool) {
	c := b.chunkAt(number)
	if m := c.member; c.busy && c.index < m.sent+uint64(m.taken) {
		m.port.Detach(c.index, unread)
	}
	own := driver.Zeros[:c.size]
	if !unread {
		own = slices.Concat(c.pieces...)
	}
	clear(c.pieces)
	c.pieces = append(c.pieces[:0], own)
}

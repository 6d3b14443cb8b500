package core

import (
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Placer says where large bodies land. It is called under the connection's lock, with the
// message's header, and only says whether that is the one answer of a unary call.
type Placer interface {
	Place(header []byte, size int, only bool) Placement
}

// A Placement is memory for a body. The zero value leaves that to the connection.
type Placement struct {
	// Pieces have the body's size together, and none is empty.
	Pieces [][]byte
	// Owner becomes the message's Buffer, and the message has no Body. If that is not
	// delivered, Owner is released when nothing writes to the pieces any more.
	Owner *mem.Buffer
	// UsesInto says that the pieces are like Stream.Into, which must be set.
	UsesInto bool
}

// KeepPiecesApart has no chunk hold parts of two pieces of the body, so that a device can
// land each piece in memory of its own.
func (m *Message) KeepPiecesApart() {
	left := m.Size
	for _, piece := range m.Body {
		left -= len(piece)
		m.stops = append(m.stops, left)
	}
}

// split reports whether a chunk belongs in several pieces of memory.
func (l *landing) split() bool { return len(l.at.piece) < l.at.left }

// NextLandings implements [transports.Scatterer].
func (c *Conn) NextLandings(pieces [][]byte) [][]byte {
	c.lockInLink()
	defer c.unlock()
	if c.placed < c.announced {
		if l := c.landings.At(c.placed); l.wanted() && l.split() && !c.copies && !c.landsCopy(l.arrival) {
			for at := l.at; at.left > 0; {
				pieces = append(pieces, at.next(at.left))
			}
			c.placed++
			c.setPending(transports.Landings, c.placed < c.announced)
			return pieces
		}
	}
	if into, _ := c.nextLanding(); into != nil {
		pieces = append(pieces, into)
	}
	return pieces
}

// skip passes n bytes, at least one, and returns a cursor over just those.
func (c *cursor) skip(n int) cursor {
	for len(c.piece) == 0 {
		c.piece, c.rest = c.rest[0], c.rest[1:]
	}
	passed := cursor{c.piece, c.rest, n}
	for n > 0 {
		n -= len(c.next(n))
	}
	return passed
}

// write is the reverse of read.
func (c *cursor) write(src []byte) {
	for len(src) > 0 {
		src = src[copy(c.next(len(src)), src):]
	}
}

// awaitUnpinned unlocks until the link's device has let go of what was detached or diverted.
func (c *Conn) awaitUnpinned() {
	if c.pinner == nil {
		return
	}
	c.unlock()
	defer c.mu.Lock()
	c.pinner.AwaitUnpinned()
}

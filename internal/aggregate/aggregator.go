package aggregate

import (
	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

const (
	// Parent stands for the switch above, where a child's place could be.
	Parent = -1
	// Root is the place of a switch that has none above it.
	Root = -1
)

// An Aggregator is one job's part of a switch. Its children are workers, or lower switches. It
// has no timer: whatever is lost, a worker sends again.
type Aggregator struct {
	terms           Terms
	children, place int
	send            func(to int, datagram []byte)
	// slots has both copies of each. Piece j uses number j modulo their count.
	slots    []slot
	datagram []byte
}

type slot struct {
	piece uint64
	typ   reduce.Type
	op    reduce.Op
	size  int
	// parts has what each child has contributed, since the order of arrival must not decide the
	// order of additions. When none is missing, parts[0] has the sum.
	parts   [][]byte
	missing int
	// final says that the sum is the whole job's.
	final bool
}

// NewAggregator returns the aggregator of a switch that has this place among its parent's
// children. It gives each datagram to send, for a child or for Parent, and then reuses the memory.
// It comes to hold up to [Terms.Memory] for each child.
func NewAggregator(terms Terms, children, place int, send func(to int, datagram []byte)) *Aggregator {
	a := &Aggregator{terms: terms, children: children, place: place, send: send, slots: make([]slot, 2*terms.Slots)}
	for i := range a.slots {
		a.slots[i] = slot{piece: uint64(i), missing: children}
	}
	return a
}

// Memory is the most bytes that an aggregator holds for one child.
func (t Terms) Memory() int { return 2 * t.Slots * t.Piece }

// Handle takes a packet. It reports whether that was of use, or a duplicate of one that was.
func (a *Aggregator) Handle(p Packet) bool {
	if p.Job != a.terms.Job || len(p.payload) > a.terms.Piece || p.Child >= a.children {
		return false
	}
	s := &a.slots[p.piece%uint64(len(a.slots))]
	if !p.Result && s.final && p.piece == s.piece+uint64(len(a.slots)) {
		s.piece, s.missing, s.final = p.piece, a.children, false
		for i := range s.parts {
			s.parts[i] = s.parts[i][:0]
		}
	}
	if s.missing == a.children && !p.Result {
		s.typ, s.op, s.size = p.typ, p.op, len(p.payload)
	}
	switch {
	case p.piece != s.piece || p.typ != s.typ || p.op != s.op || len(p.payload) != s.size:
		return false
	case !p.Result:
		a.contribute(s, p)
	case s.missing > 0:
		return false
	case !s.final:
		copy(s.parts[0], p.payload)
		a.finish(s)
	}
	return true
}

func (a *Aggregator) contribute(s *slot, p Packet) {
	if s.parts == nil {
		s.parts = make([][]byte, a.children)
	}
	switch part := &s.parts[p.Child]; {
	case len(*part) == 0:
		if cap(*part) < s.size {
			*part = make([]byte, 0, s.size)
		}
		*part = append(*part, p.payload...)
		s.missing--
		if s.missing > 0 {
			return
		}
		s.add()
		if a.place == Root {
			a.finish(s)
		} else {
			a.send(Parent, a.encode(s))
		}
	case s.final:
		a.send(p.Child, a.encode(s))
	case s.missing == 0 && p.Child == 0: // all children lack the result, and one can speak for them
		a.send(Parent, a.encode(s))
	}
}

// add follows the tree of recursive doubling, and so gives the bits that hosts would.
func (s *slot) add() {
	pairs := len(s.parts) - 1 - schedule.Leaf(len(s.parts), len(s.parts)-1)
	for i := range pairs {
		reduce.Into(s.parts[2*i], s.parts[2*i+1], s.typ, s.op)
	}
	leaf := func(i int) []byte { return s.parts[i+min(i, pairs)] }
	for leaves, distance := len(s.parts)-pairs, 1; distance < leaves; distance *= 2 {
		for i := 0; i < leaves; i += 2 * distance {
			reduce.Into(leaf(i), leaf(i+distance), s.typ, s.op)
		}
	}
}

func (a *Aggregator) finish(s *slot) {
	s.final = true
	result := a.encode(s)
	for child := range a.children {
		a.send(child, result)
	}
}

func (a *Aggregator) encode(s *slot) []byte {
	p := Packet{Job: a.terms.Job, Result: s.final, piece: s.piece, typ: s.typ, op: s.op, payload: s.parts[0]}
	if !s.final {
		p.Child = a.place
	}
	a.datagram = p.encode(a.datagram)
	return a.datagram
}

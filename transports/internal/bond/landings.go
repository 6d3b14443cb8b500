package bond

import (
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// maxExpected allows for chunks that a member has acknowledged and not yet handed over.
const maxExpected = 4 * maxChunks

type chunksIn struct {
	// The oldest of in is number landed. The endpoint has given the first placed their places.
	in     ring.Queue[landing]
	landed uint64
	placed int
	// waste is where chunks land that have come before.
	waste []byte
}

type landing struct {
	into  []byte
	owner *mem.Buffer
	// aside, if it is set, is where the chunk lands, to be copied into its place.
	aside []byte
	// member has it, as its landing number index, until size bytes have come.
	member *member
	index  uint64
	done   bool
	size   int
}

type memberIn struct {
	// expected has the numbers of its next chunks. The link has landings for the first posted,
	// and the oldest is its number received.
	expected ring.Queue[uint64]
	posted   int
	received uint64
}

func (m *member) expect(numbers []byte) error {
	b := m.bond
	for ; len(numbers) >= 8; numbers = numbers[8:] {
		number := le.Uint64(numbers)
		if number >= b.landed+maxChunks || m.expected.Len() == maxExpected || b.end == nil {
			return violation("it sent chunks too far ahead")
		}
		for b.landed+uint64(b.in.Len()) <= number {
			b.in.Push(landing{})
		}
		m.expected.Push(number)
	}
	m.port.Wake()
	return nil
}

// landingOf returns nil for a chunk that has come before.
func (b *Bond) landingOf(number uint64) *landing {
	if number < b.landed || b.in.At(int(number-b.landed)).done {
		return nil
	}
	return b.in.At(int(number - b.landed))
}

func (m *member) hasLanding() bool {
	if m.posted == m.expected.Len() {
		return false
	}
	l := m.bond.landingOf(*m.expected.At(m.posted))
	return l == nil || l.member == nil && (l.into != nil || m.bond.pending()&transports.Landings != 0)
}

// place asks the endpoint for the places of the first n landings.
func (b *Bond) place(n int) {
	for ; b.placed < n; b.placed++ {
		l := b.in.At(b.placed)
		if l.into, l.owner = b.end.NextLanding(); l.into == nil {
			return
		}
	}
}

// NextLanding implements [transports.Endpoint].
func (m *member) NextLanding() (into []byte, owner *mem.Buffer) {
	if m.failed() || m.posted == m.expected.Len() {
		return nil, nil
	}
	b, number := m.bond, *m.expected.At(m.posted)
	l := b.landingOf(number)
	if l == nil {
		if b.waste == nil {
			b.waste = make([]byte, b.chunkSize)
		}
		m.posted++
		return b.waste, nil
	}
	b.place(int(number-b.landed) + 1)
	// A member that is failing may still write there. The endpoint may have no more room until an
	// earlier chunk has come, which after a failure can be behind this one.
	if l.member != nil || l.into == nil && b.gone == 0 {
		return nil, nil
	}
	l.member, l.index = m, m.received+uint64(m.posted)
	m.posted++
	if l.into == nil {
		l.aside = heap.Uninitialized(b.chunkSize)
		return l.aside, nil
	}
	return l.into, l.owner
}

// Landed implements [transports.Endpoint].
func (m *member) Landed(n int) error {
	b := m.bond
	if l := b.landingOf(m.expected.Pop()); l != nil && l.member == m && l.index == m.received {
		l.member, l.done, l.size = nil, true, n
	}
	m.posted, m.received = m.posted-1, m.received+1
	m.heard, m.missed = true, 0
	m.handOver()
	return nil
}

// handOver gives the endpoint the chunks that have come, in order. One that landed aside may have
// to wait for its place until a record arrives, since chunks on one member can overtake the records
// on another.
func (m *member) handOver() {
	b := m.bond
	for b.cause == nil && b.in.Len() > 0 && b.in.At(0).done {
		b.place(1)
		if b.placed == 0 {
			return
		}
		l := b.in.Pop()
		b.placed, b.landed = b.placed-1, b.landed+1
		if l.size > len(l.into) {
			b.Fail(violation("a chunk is larger than its place"))
			break
		}
		if l.aside != nil {
			copy(l.into, l.aside[:l.size])
		}
		b.check(b.end.Landed(l.size))
		m.answer()
		b.Wake() // others may have been waiting for room
	}
}

func (b *Bond) withdrawLandings(m *member) {
	for i := range b.in.Len() {
		if l := b.in.At(i); l.member == m {
			l.member, l.aside = nil, nil
		}
	}
}

// Divert implements [driver.Port].
func (b *Bond) Divert(number uint64) {
	l := b.in.At(int(number - b.landed))
	if l.member != nil && l.aside == nil {
		l.member.port.Divert(l.index)
	}
	l.into = make([]byte, len(l.into))
}

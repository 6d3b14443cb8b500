package mux

import (
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A message with up to finishChunks left keeps its turn. Messages of one size then
// land one after another, and not all at the end.
const finishChunks = 4

// An arrival is a message that cannot be delivered yet: a large one, or one
// behind a large one.
type arrival struct {
	transports.Message
	borrow bool
	// reserved says that a large message has been charged to the budgets, and lodged
	// that its Body is the memory of the stream's opener. Any other gets its Body at the
	// first grant, when the pool may have one that is still in the cache.
	reserved, lodged bool
	// Invariant: landed <= granted <= size. All are 0 for a small message.
	size, granted, landed int
	// chunks counts its entries in Mux.landings, whose memory the link may write
	// to even when the message has been abandoned.
	chunks    int
	abandoned bool
}

type landing struct {
	arrival *arrival
	size    int
}

// A Landing is where a chunk is to be received.
type Landing struct {
	Into []byte
	// Owner holds Into, or is nil if the garbage collector does.
	Owner *mem.Buffer
}

// Resume gives memory to the large messages that wait for it, in order.
func (m *Mux) Resume() {
	for m.closed == nil && m.unreserved.Len() > 0 {
		a := *m.unreserved.At(0)
		if a.abandoned {
			m.cancelClaim()
			m.unreserved.Pop()
			m.abandoned--
			continue
		}
		if !m.reserve(a.size) {
			return
		}
		m.unreserved.Pop()
		a.Receipt.Budget += uint32(a.size)
		m.spareCredit(&a.Receipt)
		s := m.streams.Get(a.Stream)
		if a.reserved, a.lodged = true, a.size <= len(s.into); a.lodged {
			a.Body = s.into[:a.size:a.size]
		}
		if s.into = nil; !s.granting {
			s.granting = true
			m.granting.Push(s.id)
			m.link.Wake()
		}
	}
}

// pruneUnreserved keeps a peer from piling up abandoned messages behind one that
// waits. It follows Resume, so the head and its claim stay.
func (m *Mux) pruneUnreserved() {
	if m.closed != nil || m.abandoned < m.unreserved.Len()/2+pruneSlack {
		return
	}
	for range m.unreserved.Len() {
		if a := m.unreserved.Pop(); !a.abandoned {
			m.unreserved.Push(a)
		}
	}
	m.abandoned = 0
}

// nextToGrant returns the message whose turn it is. Streams take turns by the
// chunk, so a large message does not wait for a larger one to finish.
func (m *Mux) nextToGrant() *arrival {
	for ; m.granting.Len() > 0; m.granting.Pop() {
		s := m.streams.Get(*m.granting.At(0))
		if s == nil {
			continue
		}
		for i := range s.arriving.Len() {
			if a := *s.arriving.At(i); a.reserved && a.granted < a.size {
				return a
			}
		}
		s.granting = false
	}
	return nil
}

// NextLanding returns the place of the next chunk to grant, if there is one.
func (m *Mux) NextLanding() (Landing, bool) {
	a := m.nextToGrant()
	switch {
	case a == nil:
		return Landing{}, false
	case a.Body != nil:
	case a.borrow:
		a.Buffer = m.link.Alloc(a.size)
		a.Body = a.Buffer.Bytes()[:a.size:a.size]
	default:
		a.Body = heap.Collected(a.size)
	}
	return Landing{a.Body[a.granted:min(a.size, a.granted+m.chunkSize)], a.Buffer}, true
}

// Grant says that the link is ready to receive the chunk of NextLanding. It must
// have no more than MaxGrants such chunks at once.
func (m *Mux) Grant() {
	a := m.nextToGrant()
	size := min(m.chunkSize, a.size-a.granted)
	a.granted += size
	a.chunks++
	m.landings.Push(landing{a, size})
	if left := a.size - a.granted; left == 0 || left > finishChunks*m.chunkSize {
		m.granting.Push(m.granting.Pop())
	}

	if n := m.control.Len(); n > 0 {
		if last := m.control.At(n - 1); last.kind == frameGrant && last.stream == a.Stream {
			last.value++
			return
		}
	}
	m.control.Push(frame{kind: frameGrant, value: 1, stream: a.Stream})
}

// Landed says that the oldest granted chunk arrived with n bytes. An error ends
// the connection.
func (m *Mux) Landed(n int) error {
	if m.landings.Len() == 0 {
		return violation("it sent a chunk that was not granted")
	}
	if want := m.landings.At(0).size; n != want && n != 0 {
		return violation("it sent a chunk of %d bytes for a grant of %d", n, want)
	}
	a := m.landings.Pop().arrival
	a.chunks--
	a.landed += n
	m.moved += uint64(n)
	switch {
	case a.abandoned:
		m.discardIfIdle(a)
		m.Resume()
	case n == 0:
		m.peerReset(a.Stream) // the chunk overtook its reset on the other lane
	default:
		m.deliverArrived(m.streams.Get(a.Stream))
	}
	return nil
}

// deliverArrived delivers the messages of s up to the first that is incomplete.
func (m *Mux) deliverArrived(s *stream) {
	for open := true; open && s.arriving.Len() > 0; {
		a := *s.arriving.At(0)
		if a.landed < a.size {
			return
		}
		s.arriving.Pop()
		m.awaited -= a.size
		open = m.deliver(s, &a.Message)
		*a = arrival{}
		m.spareArrivals.put(a)
	}
}

// evict keeps the rest of an abandoned message out of the caller's memory.
func (m *Mux) evict(a *arrival) {
	for i := range m.landings.Len() {
		if m.landings.At(i).arrival == a {
			m.link.Divert(i)
		}
	}
}

func (m *Mux) discardIfIdle(a *arrival) {
	if a.chunks == 0 {
		if a.reserved {
			m.awaited -= a.size
		}
		a.Buffer.Release()
		m.settle(a.Receipt)
	}
}

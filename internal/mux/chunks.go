package mux

import "github.com/verbatim-rpc/verbatim/transports"

// NextChunk returns the size of the next chunk for the bulk lane, if the peer
// has granted one. A grant for a stream that has ended gets an empty chunk, to
// use up the receive that was posted for it.
func (m *Mux) NextChunk() (size int, ok bool) {
	if m.grants.Len() == 0 {
		return 0, false
	}
	if s := m.streams.Get(*m.grants.At(0)); s != nil && s.announced.head != nil {
		return min(m.chunkSize, s.announced.head.body.left), true
	}
	return 0, true
}

// TakeChunk appends to pieces the chunk that NextChunk spoke of. The link may
// use their memory until it calls ChunkSent for it, or is told to Detach it.
func (m *Mux) TakeChunk(pieces [][]byte) [][]byte {
	size, _ := m.NextChunk()
	s := m.streams.Get(m.grants.Pop())
	if size == 0 {
		m.chunks.Push(nil)
		return pieces
	}
	msg := s.announced.head
	m.moved += uint64(size)
	for size > 0 {
		piece := msg.body.next(size)
		pieces, size = append(pieces, piece), size-len(piece)
	}
	msg.chunks++
	m.chunks.Push(msg)
	if msg.body.left == 0 {
		m.spend(s.announced.pop(), nil)
		m.endIfSent(s)
	}
	return pieces
}

// ChunkSent says that the link has finished with the oldest chunk that it took.
func (m *Mux) ChunkSent() {
	if msg := m.chunks.Pop(); msg != nil {
		m.chunkDone(msg)
	}
}

func (m *Mux) chunkDone(msg *send) {
	if msg.chunks--; msg.spent {
		m.spend(msg, msg.outcome)
	}
}

// filler is never written to, and so takes no memory.
var filler [MaxChunk]byte

// forgetChunks frees the messages of a stream that the peer has closed. A reply often
// overtakes the acknowledgement of its request, which then need not be copied.
// It must not be called while sending: a link's unflushed packets refer to the chunks.
func (m *Mux) forgetChunks(id transports.StreamID) {
	for i := range m.chunks.Len() {
		if msg := *m.chunks.At(i); msg != nil && msg.frame.stream == id {
			m.link.Detach(i, filler[:])
			*m.chunks.At(i) = nil
			m.chunkDone(msg)
		}
	}
}

func (m *Mux) receiveGrant(f *frame) error {
	if int64(m.grants.Len())+int64(f.value) > MaxGrants {
		return violation("it granted more than %d chunks at once", MaxGrants)
	}
	for range f.value {
		m.grants.Push(f.stream)
	}
	m.link.Wake()
	return nil
}

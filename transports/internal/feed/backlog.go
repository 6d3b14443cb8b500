package feed

import (
	"sort"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A backlog is the part of a sender's stream that some receiver may lack. It is
// cut into units, which are packets or SENDs, without being joined.
type backlog struct {
	writes ring.Queue[write]
	// Invariant: delivered <= cut <= written. These are offsets in the stream.
	delivered, cut, written int64
	// units has where each undelivered unit ends.
	units   ring.Queue[int64]
	scratch [][]byte
}

type write struct {
	buffer *mem.Buffer
	end    int64
}

// sender is what both kinds of Sender have.
type sender struct {
	end
	backlog
}

func (s *sender) Write(b *mem.Buffer) {
	if s.stopped {
		b.Release()
		return
	}
	s.written += int64(len(b.Bytes()))
	s.writes.Push(write{b, s.written})
	s.wake(wheel.Now)
}

func (s *sender) Close() {
	s.end.Close()
	for s.writes.Len() > 0 {
		s.writes.Pop().buffer.Release()
	}
}

func (b *backlog) Progress() (written, delivered int64) { return b.written, b.delivered }

func (b *backlog) uncut() bool { return b.cut < b.written }

// cutUnit adds a unit of up to size bytes.
func (b *backlog) cutUnit(size int) {
	b.cut = min(b.cut+int64(size), b.written)
	b.units.Push(b.cut)
}

// unit returns the bytes of the i-th undelivered unit, until the next call.
func (b *backlog) unit(i int) (pieces [][]byte, size int) {
	from, to := b.delivered, *b.units.At(i)
	if i > 0 {
		from = *b.units.At(i - 1)
	}
	clear(b.scratch)
	b.scratch, size = b.scratch[:0], int(to-from)
	for at := sort.Search(b.writes.Len(), func(i int) bool { return b.writes.At(i).end > from }); from < to; at++ {
		w := b.writes.At(at)
		data := w.buffer.Bytes()
		data = data[len(data)-int(w.end-from):]
		data = data[:min(len(data), int(to-from))]
		b.scratch, from = append(b.scratch, data), from+int64(len(data))
	}
	return b.scratch, size
}

// retire forgets the oldest n units.
func (b *backlog) retire(n int) {
	for range n {
		b.delivered = b.units.Pop()
	}
	for b.writes.Len() > 0 && b.writes.At(0).end <= b.delivered {
		b.writes.Pop().buffer.Release()
	}
}

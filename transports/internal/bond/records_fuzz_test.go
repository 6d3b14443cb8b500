package bond

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const fuzzedChunk = 64

// A scriptedPort keeps a link's promises, to a peer that has none.
type scriptedPort struct {
	driver.Port // nil
	end         transports.Endpoint
	landings    [][]byte
	failed      error
	closed      bool
}

func (*scriptedPort) Wake()                      {}
func (*scriptedPort) Sizes() (record, chunk int) { return 4 << 10, fuzzedChunk }
func (*scriptedPort) Stats() transports.Stats    { return transports.Stats{} }
func (p *scriptedPort) Fail(cause error)         { p.failed = cause }

// A countingEnd has four records and four chunks to send, and takes whatever comes.
type countingEnd struct {
	t                     *testing.T
	records, chunks, sent int
	landings              [][]byte
}

func (e *countingEnd) Pending() (p transports.Pending) {
	if e.records < 4 {
		p |= transports.Records
	}
	if e.chunks < 4 {
		p |= transports.Chunks
	}
	if len(e.landings) < 3 {
		p |= transports.Landings
	}
	return p
}

func (e *countingEnd) NextRecord() *mem.Buffer {
	e.records++
	return mem.Get(8)
}

func (e *countingEnd) NextChunk(pieces [][]byte) ([][]byte, bool) {
	e.chunks++
	return append(pieces, make([]byte, fuzzedChunk)), true
}

func (e *countingEnd) ChunkSent() {
	e.sent++
	if e.sent > e.chunks {
		e.t.Fatal("a chunk was finished with twice")
	}
}

func (e *countingEnd) NextLanding() ([]byte, *mem.Buffer) {
	if len(e.landings) == 3 {
		return nil, nil
	}
	e.landings = append(e.landings, make([]byte, fuzzedChunk))
	return e.landings[len(e.landings)-1], nil
}

func (e *countingEnd) Landed(n int) error {
	if bytes.Contains(e.landings[0][:n], []byte{0}) {
		e.t.Fatalf("a chunk of %d bytes has some that never came", n)
	}
	e.landings = e.landings[1:]
	return nil
}

func (*countingEnd) Receive([]byte) error { return nil }
func (*countingEnd) Closed(error)         {}

// FuzzRecords plays the peer of a bond of two members. A step is six bytes: an action above a member,
// and then a record's kind, the members that are gone, its number, and the records and chunks that it
// acknowledges. The bond may fail, but must show no memory that nobody wrote, keep its queues within
// their bounds, and close once without a leak.
func FuzzRecords(f *testing.F) {
	const receive, send, place, land, wait, lose, actions = 0, 1, 2, 3, 4, 5, 6
	step := func(action, member byte, fields ...byte) []byte {
		return append(append([]byte{action<<1 | member}, fields...), make([]byte, 5-len(fields))...)
	}
	f.Add(slices.Concat(step(wait, 0), step(send, 0), step(send, 1), step(receive, 0, kindData, 0, 0, 4, 2), step(receive, 1, kindPing, 0, 0, 4, 4)))
	f.Add(slices.Concat(step(receive, 0, kindChunks, 0, 1), step(receive, 1, kindChunks, 0, 0), step(place, 0), step(place, 1), step(land, 0, 9), step(lose, 1),
		step(receive, 0, kindChunks, 2, 0), step(place, 0), step(land, 0, fuzzedChunk), step(wait, 0), step(send, 0)))
	f.Fuzz(func(t *testing.T, script []byte) {
		held, closings, now := mem.Held(), 0, cc.Time(1)
		b := New(new(wheel.Wheel), func(error) { closings++ })
		ports := []*scriptedPort{{}, {}}
		for number, p := range ports {
			p.end, _ = b.Join(number, p, func(*arenas.Arena) bool { return false })
		}
		b.Attach(&countingEnd{t: t})
		closeFailed := func() {
			for _, p := range ports {
				if p.failed != nil && !p.closed {
					p.closed = true
					p.end.Closed(p.failed)
				}
			}
		}
		for ; len(script) >= 6; script = script[6:] {
			s, p := script[1:6], ports[script[0]&1]
			switch action := script[0] >> 1 % actions; {
			case p.closed:
			case action == receive:
				record := le.AppendUint64(nil, uint64(s[0]&7)|uint64(s[1])<<8)
				for _, n := range []byte{s[2], s[3], s[4], s[2]} { // the last is a chunk's number
					record = le.AppendUint64(record, uint64(int8(n)))
				}
				_ = p.end.Receive(record[:len(record)-int(s[0]>>3)]) // it fails the bond instead
			case action == send:
				for record := p.end.NextRecord(); record != nil; record = p.end.NextRecord() {
					record.Release()
				}
				for _, ok := p.end.NextChunk(nil); ok; _, ok = p.end.NextChunk(nil) {
					p.end.ChunkSent()
				}
			case action == place:
				if into, _ := p.end.NextLanding(); into != nil {
					p.landings = append(p.landings, into)
				}
			case action == land && len(p.landings) > 0:
				_ = p.end.Landed(copy(p.landings[0], bytes.Repeat([]byte{1}, int(s[0]))))
				p.landings = p.landings[1:]
			case action == wait:
				now = now.Add(300 * time.Millisecond)
				b.Flush(now)
			case action == lose:
				p.Fail(transports.ErrDeadPath)
			}
			closeFailed()
			if b.in.Len() > maxChunks || b.out.Len() > maxChunks || b.unacked.Len() > maxUnacked {
				t.Fatalf("it holds %d landings, %d chunks and %d records", b.in.Len(), b.out.Len(), b.unacked.Len())
			}
		}
		b.Fail(transports.ErrClosed)
		closeFailed()
		if closings != 1 || mem.Held() > held {
			t.Errorf("it closed %d times, and kept %d bytes", closings, mem.Held()-held)
		}
	})
}

package ud

import (
	"slices"
	"sort"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// sending is the sending half of a session.
type sending struct {
	sender    flow.Sender
	firstSent uint32 // how packet 0 is written
	credits   flow.Seq

	// runs say what the unacknowledged packets hold. Of those, records are records,
	// and the next record will have the number nextRecord.
	runs       ring.Queue[run]
	records    int
	nextRecord uint32
	// chunks are being sent or acknowledged; the oldest has the number firstChunk.
	chunks     ring.Queue[chunk]
	firstChunk uint32

	scratch [][]byte
}

// A run is packets first to before end: one record, or pieces of one chunk.
type run struct {
	first, end    flow.Seq
	number, piece uint32
	record        *mem.Buffer
}

// A chunk is cut into pieces where it lies, without being joined.
type chunk struct {
	parts [][]byte
	size  int
	// Of its count pieces, those before next have been given packets.
	count, next uint32
	// parts[at] starts at offset base: that is where the last piece was found.
	at, base int
}

// transmit sends a burst of packets, and reports whether more could follow.
func (s *session) transmit(now cc.Time) bool {
	s.sender.Begin(now)
	var h header
	for sent, burst := 0, s.endpoint.adapter.Timing.Burst; ; {
		recordReady, pieceReady := s.ready()
		if s.reservation != nil {
			s.demand(now, recordReady)
		}
		seq, ok := s.sender.Next(now, recordReady || pieceReady)
		if ok && sent >= burst {
			return true
		}
		if !ok || !s.endpoint.room(s) {
			return false
		}
		if seq == s.sender.Unsent() {
			s.assign(seq, recordReady)
		}
		if sent == 0 {
			h, _ = s.report(now, nil)
		}
		sent += headerSize + s.transmitPacket(now, seq, &h)
		h.flags = 0
	}
}

// ready says what a new packet could hold.
func (s *session) ready() (record, piece bool) {
	if s.sender.Unsent()-s.sender.Oldest() >= s.credits {
		return false, false
	}
	if s.end.Pending()&transports.Records != 0 && s.records*s.payload < recordWindow {
		return true, false
	}
	return false, s.cutting() != nil || s.chunkWaits()
}

func (s *session) chunkWaits() bool {
	return s.end.Pending()&transports.Chunks != 0 && s.chunks.Len() < maxChunks
}

func (s *session) takeChunk() *chunk {
	c := s.chunks.Extend()
	parts, _ := s.end.NextChunk(c.parts[:0])
	*c = chunk{parts: parts}
	for _, part := range parts {
		c.size += len(part)
	}
	c.count = s.pieces(c.size)
	return c
}

// cutting returns the chunk that has pieces without packets, if there is one.
func (s *session) cutting() *chunk {
	if n := s.chunks.Len(); n > 0 {
		if c := s.chunks.At(n - 1); c.next < c.count {
			return c
		}
	}
	return nil
}

func (s *session) pieces(size int) uint32 { return uint32(max(1, (size+s.payload-1)/s.payload)) }

// assign gives a new packet its content.
func (s *session) assign(seq flow.Seq, record bool) {
	if record {
		s.runs.Push(run{first: seq, end: seq + 1, number: s.nextRecord, record: s.end.NextRecord()})
		s.nextRecord++
		s.records++
		return
	}
	c := s.cutting()
	if c == nil {
		c = s.takeChunk()
	}
	if n := s.runs.Len(); c.next > 0 && n > 0 && s.runs.At(n-1).record == nil {
		s.runs.At(n-1).end++
	} else {
		s.runs.Push(run{first: seq, end: seq + 1, number: s.firstChunk + uint32(s.chunks.Len()-1), piece: c.next})
	}
	c.next++
	s.progress++
}

// transmitPacket completes h and sends it, and returns the size of its payload.
func (s *session) transmitPacket(now cc.Time, seq flow.Seq, h *header) int {
	r := s.runs.At(s.runs.Len() - 1)
	if seq < r.first {
		r = s.runs.At(sort.Search(s.runs.Len(), func(i int) bool { return s.runs.At(i).end > seq }))
	}
	size, prompt := 0, false
	h.kind, h.number, h.piece = kindRecord, r.number, 0
	if r.record != nil {
		size, s.scratch = len(r.record.Bytes()), append(s.scratch, r.record.Bytes())
	} else {
		c := s.chunks.At(int(r.number - s.firstChunk))
		h.kind, h.piece = kindChunk, r.piece+uint32(seq-r.first)
		offset := int(h.piece) * s.payload
		size = min(s.payload, c.size-offset)
		s.scratch = c.slice(s.scratch, offset, size)
		if h.piece+1 == c.count {
			// The chunk's memory is the caller's again when this is acknowledged.
			h.flags, prompt = h.flags|flagLast, s.end.Pending()&transports.Chunks == 0
		}
	}
	t := s.sender.Sent(now, seq, size, prompt)
	h.seq, h.stamp = s.firstSent+uint32(seq), t.Stamp
	h.flags |= flagIf(t.Prompt, flagPrompt)
	w := way{urgent: s.urgent != nil && s.sender.Urgent(seq), telemetry: s.telemetry != nil}
	if s.multipath {
		w.path = s.sender.Steer(seq)
	}
	s.endpoint.prepareBy(s, w, h, s.scratch)
	clear(s.scratch)
	s.scratch = s.scratch[:0]
	return size
}

// slice appends to out the size bytes of c from offset on.
func (c *chunk) slice(out [][]byte, offset, size int) [][]byte {
	if offset < c.base {
		c.at, c.base = 0, 0
	}
	for size > 0 {
		part := c.parts[c.at]
		if offset >= c.base+len(part) {
			c.at, c.base = c.at+1, c.base+len(part)
			continue
		}
		part = part[offset-c.base:]
		part = part[:min(len(part), size)]
		out, offset, size = append(out, part), offset+len(part), size-len(part)
	}
	return out
}

func (s *session) Detach(number uint64, unread bool) {
	c, filler := s.chunks.At(int(uint32(number)-s.firstChunk)), driver.Zeros[:]
	if !unread {
		filler = slices.Concat(c.parts...)
	}
	clear(c.parts)
	c.parts, c.at, c.base = append(c.parts[:0], filler[:c.size]), 0, 0
}

// acknowledged applies a header's acknowledgement, and reports whether it made sense.
func (s *session) acknowledged(now cc.Time, h *header, selective []byte) bool {
	expected, ok := flow.Extend(h.expected, s.firstSent, s.sender.Oldest())
	if !ok || expected > s.sender.Unsent() {
		return false
	}
	if h.flags&flagNotify != 0 {
		s.sender.Notified(now)
	}
	if s.runs.Len() == 0 {
		return true
	}
	s.sender.Acknowledge(now, &flow.Ack{
		Expected: expected, Gap: h.flags&flagGap != 0, Selective: selective, Echo: h.echo, Held: h.held, Marks: h.marks,
	})
	for s.runs.Len() > 0 && s.runs.At(0).end <= s.sender.Oldest() {
		s.retire(s.runs.Pop())
	}
	if record, piece := s.ready(); record || piece || s.runs.Len() > 0 {
		s.Wake()
	}
	return true
}

// maxKeptParts bounds the list that a chunk leaves for the next in its place. Each place would
// otherwise come to have room for the most scattered chunk of all.
const maxKeptParts = 32

func (s *session) retire(r run) {
	if r.record != nil {
		r.record.Release()
		s.records--
	} else if c := s.chunks.At(0); r.piece+uint32(r.end-r.first) == c.count {
		clear(c.parts)
		if cap(c.parts) > maxKeptParts {
			c.parts = nil
		}
		s.chunks.Skip()
		s.firstChunk++
		s.end.ChunkSent()
	}
}

func (s *session) closeSending() {
	for s.runs.Len() > 0 {
		s.runs.Pop().record.Release()
	}
	s.chunks = ring.Queue[chunk]{}
}

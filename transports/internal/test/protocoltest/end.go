package protocoltest

import (
	"bytes"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
)

// Small is the size of the largest body that Send puts in records.
const Small = 32 * kib

// An End is one end of a connection. It checks what arrives against what its peer sent.
type End struct {
	Link     rdma.Link
	Endpoint *linktest.Endpoint
	Offer    rdma.Offer
	// Cause is set once the link has closed.
	Cause error
	// Stalls counts the link's reports that its peer is silent.
	Stalls int
	// Breaks counts its requests to resume.
	Breaks int

	world *World
	peer  *End
	// records and chunks are yet to arrive, each in pieces. unsent counts the chunks that
	// this end's link has yet to finish with.
	records, chunks [][][]byte
	unsent          int
	closing         bool
	// received counts the bytes that have arrived.
	received int
}

// Send sends a body that must arrive, once: in records if it is small, and otherwise in chunks.
func (e *End) Send(body ...[]byte) {
	size := 0
	for _, piece := range body {
		size += len(piece)
	}
	record, chunk := e.Endpoint.Sizes()
	switch {
	case size == 0:
		e.sendRecord(nil)
	case size <= Small:
		for _, part := range linktest.Cut(body, record) {
			e.sendRecord(part)
		}
	default:
		for _, part := range linktest.Cut(body, chunk) {
			e.SendChunk(part...)
		}
	}
}

func (e *End) sendRecord(pieces [][]byte) {
	e.peer.records = append(e.peer.records, pieces)
	e.Endpoint.SendRecord(slices.Concat(pieces...))
}

// SendChunk sends one chunk that must arrive, once.
func (e *End) SendChunk(pieces ...[]byte) {
	e.peer.chunks = append(e.peer.chunks, pieces)
	e.unsent++
	e.Endpoint.SendChunk(pieces...)
}

// SendAnnounced is SendChunk for a chunk that the test has announced.
func (e *End) SendAnnounced(pieces ...[]byte) {
	e.peer.chunks = append(e.peer.chunks, pieces)
	e.unsent++
	e.Endpoint.SendUnannounced(pieces...)
}

// Doom says that the test is about to break the connection, which is not checked
// from then on.
func (e *End) Doom() { e.closing, e.peer.closing = true, true }

func (e *End) outstanding() int { return len(e.records) + len(e.chunks) + e.unsent }

// receiver is an End as its Endpoint sees it.
type receiver End

func (r *receiver) Record(data []byte) error {
	r.check("record", &r.records, data)
	return nil
}

func (r *receiver) Chunk(data []byte) { r.check("chunk", &r.chunks, data) }
func (r *receiver) ChunkSent()        { r.unsent-- }

func (r *receiver) check(what string, due *[][][]byte, data []byte) {
	r.world.record(len(*due), len(data))
	r.received += len(data)
	if r.closing {
		return
	}
	if len(*due) == 0 {
		r.world.t.Errorf("a %s of %d bytes came that was not sent, or came again", what, len(data))
		return
	}
	rest, intact := data, true
	for _, piece := range (*due)[0] {
		var found bool
		rest, found = bytes.CutPrefix(rest, piece)
		intact = intact && found
	}
	*due = (*due)[1:]
	if !intact || len(rest) > 0 {
		r.world.t.Errorf("a %s of %d bytes is not the one that was due", what, len(data))
	}
}

func (r *receiver) Closed(cause error) {
	r.Cause = cause
	if !r.closing {
		r.world.t.Errorf("the connection ended: %v", cause)
	}
}

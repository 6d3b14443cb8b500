package protocoltest

import (
	"bytes"

	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports"
)

// An End is one end of a connection. It checks what arrives against what its
// peer sent, and releases it.
type End struct {
	Link  rdma.Link
	Mux   *mux.Mux
	Offer rdma.Offer
	// Cause is set once the link has closed.
	Cause error

	world *World
	peer  *End
	// due has the bodies that are yet to arrive on each stream, in pieces.
	due         map[transports.StreamID][][][]byte
	outstanding int
	receipts    []transports.Receipt
	closing     bool
}

// Send sends a message that must arrive, once.
func (e *End) Send(stream transports.StreamID, flags transports.Flags, body ...[]byte) {
	e.peer.due[stream] = append(e.peer.due[stream], body)
	e.peer.outstanding++
	e.outstanding++
	e.Mux.Send(&transports.Outgoing{Stream: stream, Flags: flags, Body: body, Notify: (*host)(e)})
}

// Doom says that the test is about to break the connection, which is not checked
// from then on.
func (e *End) Doom() { e.closing, e.peer.closing = true, true }

func (e *End) release() {
	for _, receipt := range e.receipts {
		e.Mux.Release(receipt)
	}
	e.receipts = e.receipts[:0]
}

// host is an End as its Mux sees it.
type host End

func (h *host) Deliver(m *transports.Message) {
	h.world.record(int(m.Stream), len(m.Body))
	h.receipts = append(h.receipts, m.Receipt)
	if h.closing {
		return
	}
	due := h.due[m.Stream]
	if len(due) == 0 {
		h.world.t.Errorf("stream %d: a message of %d bytes came that was not sent, or came again", m.Stream, len(m.Body))
		return
	}
	h.due[m.Stream] = due[1:]
	h.outstanding--
	rest, intact := m.Body, true
	for _, piece := range due[0] {
		var found bool
		rest, found = bytes.CutPrefix(rest, piece)
		intact = intact && found
	}
	if !intact || len(rest) > 0 {
		h.world.t.Errorf("stream %d: a message of %d bytes is not the one that was due", m.Stream, len(m.Body))
	}
}

func (h *host) Sent(err error) {
	if h.outstanding--; err != nil && !h.closing {
		h.world.t.Errorf("a message was not sent: %v", err)
	}
}

func (h *host) Closed(cause error) {
	if h.Cause = cause; !h.closing {
		h.world.t.Errorf("the connection ended: %v", cause)
	}
}

func (h *host) PeerReset(id transports.StreamID) {
	if !h.closing {
		h.world.t.Errorf("stream %d was reset", id)
	}
}

func (*host) PeerDraining() {}
func (*host) Probed()       {}
func (*host) Poke()         {}

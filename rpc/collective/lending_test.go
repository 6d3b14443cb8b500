package collective

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A lateAck is an endpoint whose link may resend its first chunk until two have come from the peer.
type lateAck struct {
	transports.Endpoint
	t *testing.T
	// joined leaves out the chunks by which Join measures the links.
	joined         *atomic.Bool
	first, asSent  []byte
	landed, unsaid int
}

func (e *lateAck) NextChunk(pieces [][]byte) ([][]byte, bool) {
	pieces, ok := e.Endpoint.NextChunk(pieces)
	if e.first == nil && e.joined.Load() {
		e.first = pieces[len(pieces)-1]
		e.asSent = bytes.Clone(e.first)
	}
	return pieces, ok
}

func (e *lateAck) ChunkSent() {
	e.unsaid++
	e.acknowledge()
}

func (e *lateAck) Landed(n int) error {
	err := e.Endpoint.Landed(n)
	if e.joined.Load() {
		e.landed++
	}
	if !bytes.Equal(e.first, e.asSent) {
		e.t.Error("a chunk was overwritten while its link could still read it")
	}
	e.acknowledge()
	return err
}

func (e *lateAck) acknowledge() {
	for ; (e.first == nil || e.landed >= 2) && e.unsaid > 0; e.unsaid-- {
		e.Endpoint.ChunkSent()
	}
}

// In a ring, the sum of a part comes back to where the rank's own share of it was sent from.
func TestAResultWaitsForTheLinkThatReadsItsPlace(t *testing.T) {
	spies, joined := make([]spy, 2), new(atomic.Bool)
	spies[0].between = func(e transports.Endpoint) transports.Endpoint { return &lateAck{Endpoint: e, t: t, joined: joined} }
	j := startJobWith(t, len(spies), "tcp://ADDRESS", func(rank int) []Option { return []Option{spies[rank].option()} })
	joined.Store(true)
	const length = 2 * maxInline
	j.do(t, func(c *Comm) error {
		v := slices.Repeat([]int32{int32(c.Rank()) + 1}, length)
		err := AllReduce(patient(t), c, v, Sum, Ring)
		if !slices.Equal(v, slices.Repeat([]int32{3}, length)) {
			t.Errorf("rank %d has a wrong sum", c.Rank())
		}
		return err
	})
}

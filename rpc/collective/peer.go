package collective

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// window bounds the cost of the data that a peer has sent and we have yet to use. A frame
	// costs its payload and frameCost. Credit goes back with any frame, or alone after creditStep.
	window     = 4 << 20
	frameCost  = 256
	creditStep = window / 4

	// A message of up to maxInline bytes is copied into a record, if it fits.
	maxInline = 8 << 10
	// unknown is the rank of a peer that has not been admitted.
	unknown = -1
)

// A peer is the endpoint of a link to another rank. Its Comm's mu guards it.
type peer struct {
	c      *Comm
	rank   int
	link   transports.Link
	info   transports.Info
	engine spin.Engine
	alloc  func(n int) *mem.Buffer
	// The sealers are nil in the clear. overhead is what they add.
	recordSealer, chunkSealer *core.Sealer
	overhead                  int
	// These are the most bytes of payload in a record and in a chunk.
	recordRoom, chunkRoom int

	pending atomic.Uint32
	outbox
	inbox
	handshake

	// replies has the notes of set-up, and gone is closed when the link has ended.
	replies chan note
	gone    chan struct{}
	// cause is why it sends no more. If it closed in good order, finished is its last schedule.
	cause    error
	finished uint64
	// unanswered says that it has yet to answer our hello, and asked an inquiry.
	unanswered, asked bool
	answerTimeout     time.Duration
	// failure came before it was admitted, and counts only if it is.
	failure *failureNote
}

// newPeer starts a link, or else closes it. A link that we dialled has a known rank.
func (c *Comm) newPeer(link transports.Link, info transports.Info, rank int) (*peer, error) {
	p := &peer{c: c, rank: rank, link: link, info: info, alloc: mem.Get, replies: make(chan note, 2), gone: make(chan struct{})}
	p.answerTimeout = c.cfg.answerTimeout
	if info.Sealed {
		var err error
		p.recordSealer, p.chunkSealer, err = core.NewSealers(info.TLS, rank == unknown)
		if err != nil {
			return nil, errors.Join(err, link.Close())
		}
		p.overhead = core.SealOverhead
	}
	record, chunk := link.Sizes()
	p.recordRoom, p.chunkRoom = record-headerSize-p.overhead, min(chunk-p.overhead, segmentSize)&^7 // whole elements
	if poller, ok := link.(transports.Poller); ok {
		p.alloc = poller.Alloc
	}
	if spun, ok := link.(spin.Link); ok {
		p.engine = spun.Engine()
	}
	link.Start(p)
	return p, nil
}

// admitted reports whether this is the job's link to its rank.
func (p *peer) admitted() bool { return p.c.peers[p.rank] == p }

// Pending implements [transports.Endpoint].
func (p *peer) Pending() transports.Pending { return transports.Pending(p.pending.Load()) }

// setPending reports whether it has set the bit anew.
func (p *peer) setPending(bit transports.Pending, on bool) bool {
	old := p.Pending()
	if on != (old&bit != 0) {
		p.pending.Store(uint32(old ^ bit))
	}
	return on && old&bit == 0
}

// Closed implements [transports.Endpoint]. What has arrived whole can still be used.
func (p *peer) Closed(cause error) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.cause == nil {
		p.cause = cause
	}
	p.pending.Store(0)
	p.dropUnsent()
	close(p.gone)
	c.checkDeparture(p)
}

// endsBefore waits for the link to end or for the limit, and reports whether the link did.
func (p *peer) endsBefore(limit <-chan time.Time) bool {
	select {
	case <-p.gone:
		return true
	case <-limit:
		return false
	}
}

// detach ends the link's use of the caller's memory once the job has ended, and reports whether it could.
func (p *peer) detach() bool {
	poller, ok := p.link.(transports.Poller)
	if !ok {
		p.c.mu.Lock()
		defer p.c.mu.Unlock()
		return p.chunks.Len() == 0 && !p.inPlace
	}
	poller.Do(func() {
		p.c.mu.Lock()
		defer p.c.mu.Unlock()
		p.detached = true
		p.offerChunk()
		for i := range uint64(p.chunksTaken) {
			poller.Detach(p.chunksSent+i, false) // the peer may yet add it
		}
		if p.inPlace {
			poller.Divert(p.chunksLanded)
		}
	})
	if pinner, ok := poller.(transports.Pinner); ok && pinner.Pins() {
		pinner.AwaitUnpinned()
	}
	return true
}

// close ends the link, and frees what the peer holds.
func (p *peer) close() {
	_ = p.link.Close() // nothing more is wanted of it
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for p.arrivals.Len() > 0 {
		p.arrivals.Pop().buffer.Release()
	}
}

func violation(format string, args ...any) error {
	return fmt.Errorf("it broke the protocol: "+format, args...)
}

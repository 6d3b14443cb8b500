package rc

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// sizes are how much memory a link uses.
type sizes struct {
	// credits receives of record bytes each are posted, and records are sent from
	// a ring of sendRing bytes.
	credits, record, sendRing int
	chunk                     int
}

// tiers are tried in turn until one fits in the memory that may be registered.
var tiers = []sizes{
	{credits: 32, record: 16 << 10, sendRing: 128 << 10, chunk: mux.MaxChunk},
	{credits: 16, record: 8 << 10, sendRing: 64 << 10, chunk: 64 << 10},
	{credits: minCredits, record: minRecord, sendRing: 8 << 10, chunk: minChunk},
}

const (
	psnSpace   = 1 << 24
	minCredits = 4
	minRecord  = 4 << 10
	minChunk   = 4 << 10
	// pacedChunk is the unit in which a controller paces a NIC, as in TIMELY.
	pacedChunk = 64 << 10

	eagerDepth = 32
	bulkDepth  = 8
	// Wishes, of which a device grants what it can.
	wantSGEs   = 32
	wantInline = 256

	// hardwareTimeout lets a NIC's seven retries outlast a stall of a second.
	hardwareTimeout = 130 * time.Millisecond
)

// NewLink reserves all that the link needs to make progress, so that neither
// other connections nor borrowers can starve it.
func (protocol) NewLink(hub *rdma.Hub, _ func(func())) (rdma.Link, error) {
	usable := tiers
	if hub.Memory.Scarce() {
		usable = tiers[1:]
	}
	var lastErr error
	for _, s := range usable {
		wanted := []int{s.sendRing}
		if !hub.Info.Soft {
			wanted = append(wanted, s.chunk, s.chunk)
		}
		own := len(wanted)
		buffers, err := hub.Memory.Reserve(append(wanted, slices.Repeat([]int{s.record}, s.credits)...))
		if lastErr = err; err != nil {
			continue
		}
		l := &link{hub: hub, sizes: s, reserved: buffers[:own]}
		l.timer.Task, l.ring, l.idle = l, buffers[0], buffers[own:]
		if !hub.Info.Soft {
			l.sendStage, l.recvStage = buffers[1], buffers[2]
		}
		return l, nil
	}
	return nil, lastErr
}

func (l *link) Open(m *mux.Mux, plan rdma.Plan, stalled func(cc.Time, string)) (offer rdma.Offer, err error) {
	l.mux, l.plan, l.stalled = m, plan, stalled
	eager := verbs.Limits{SendDepth: eagerDepth, RecvDepth: l.sizes.credits, SendSGEs: 1, Inline: wantInline}
	if l.eagerQP, err = l.hub.NewQP(verbs.RC, eager, l); err != nil {
		return offer, err
	}
	bulk := verbs.Limits{SendDepth: bulkDepth, RecvDepth: bulkDepth, SendSGEs: wantSGEs}
	if l.bulkQP, err = l.hub.NewQP(verbs.RC, bulk, l); err != nil {
		return offer, err
	}
	if !l.hub.Info.Soft {
		l.inline = l.eagerQP.Limits().Inline
	}
	if l.paced() {
		l.sizes.chunk = min(l.sizes.chunk, pacedChunk)
	}
	l.psn = l.hub.FirstSequence() % psnSpace
	err = l.postReceives()
	l.owed = 0 // the offer carries these
	return rdma.Offer{
		QPs: []verbs.QPN{l.eagerQP.Num(), l.bulkQP.Num()}, PSN: l.psn,
		Credits: l.sizes.credits, RecordSize: l.sizes.record, ChunkSize: l.sizes.chunk,
	}, err
}

// paced reports whether the link runs the controller itself, on chunks. Hardware
// shows only delay; a controller that needs more is left to the NIC's own.
func (l *link) paced() bool { return !l.hub.Info.Soft && l.plan.Algorithm.Needs == cc.SignalRTT }

func (l *link) Connect(a rdma.Agreement) error {
	peer := a.Offer
	switch {
	case l.cause != nil:
		return l.cause
	case len(peer.QPs) != 2 || peer.PSN >= psnSpace:
		return errors.New("the peer did not offer two queue pairs and a 24-bit PSN")
	case peer.Credits < minCredits || peer.RecordSize < minRecord || peer.ChunkSize < minChunk:
		return fmt.Errorf("the peer offered too little: %d credits of %d bytes, and chunks of %d",
			peer.Credits, peer.RecordSize, peer.ChunkSize)
	}
	l.credits, l.recordSize = min(peer.Credits, maxCredits), min(peer.RecordSize, l.sizes.record)&^7
	l.sizes.chunk = min(l.sizes.chunk, peer.ChunkSize)
	l.mux.SetChunkSize(l.sizes.chunk - prefixSize)

	for i, qp := range l.queuePairs() {
		// Credits and grants promise a receive for every send, so "receiver not
		// ready" is a bug and is not retried. When to give up on a silent peer is
		// for the watch on the TCP connection to say.
		c := verbs.Connection{
			Remote: a.Address, RemoteQP: peer.QPs[i], SendPSN: l.psn, RecvPSN: peer.PSN,
			MTU: int(a.Path.MTU), Class: a.Class, Timeout: hardwareTimeout, Retries: verbs.Forever, RNRRetries: 0,
		}
		if l.hub.Info.Soft {
			flow, err := l.plan.To(a.Address).Flow(a.Path, a.Kind.Soft)
			if err != nil {
				return err
			}
			c.Timeout, c.Flow = rdma.MaxTimeout, flow
		}
		if err := qp.Connect(c); err != nil {
			return err
		}
	}
	if l.paced() {
		chunk := cc.Bytes(l.sizes.chunk)
		controller, err := l.plan.NewController(cc.Path{MTU: chunk, RTT: a.Path.RTT, MaxWindow: bulkDepth * chunk})
		if err != nil {
			return err
		}
		l.pacing = &pacing{controller: controller}
	}
	l.connected = true
	return nil
}

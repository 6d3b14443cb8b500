package rc

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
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
	{credits: 32, record: 16 << 10, sendRing: 128 << 10, chunk: driver.MaxChunk},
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

	// Hardware has this many SENDs in flight. A soft device, whose path may be long, has more
	// while they hold no more than its window.
	fewRecords, softRecordDepth = 32, 256
	chunkDepth, softChunkDepth  = 8, 64
	// Wishes, of which a device grants what it can.
	wantSGEs   = 32
	wantInline = 256

	// hardwareTimeout lets a NIC's seven retries outlast a stall of a second.
	hardwareTimeout = 130 * time.Millisecond
)

// NewLink reserves all that the link needs to make progress, so that neither
// other connections nor borrowers can starve it.
func (protocol) NewLink(adapter *rdma.Adapter, _ func(func())) (rdma.Link, error) {
	if adapter.Info.Soft {
		l := &link{adapter: adapter, sizes: tiers[0]}
		l.timer.Task, l.sink = l, verbs.SGE{Data: make([]byte, prefixSize)}
		return l, nil
	}
	usable := tiers
	if adapter.Memory.Scarce() {
		usable = tiers[1:]
	}
	var lastErr error
	for _, s := range usable {
		own := []int{s.sendRing, s.chunk, s.chunk}
		buffers, err := adapter.Memory.Reserve(append(own, slices.Repeat([]int{s.record}, s.credits)...))
		if err != nil {
			lastErr = err
			continue
		}
		l := &link{adapter: adapter, sizes: s, reserved: buffers[:len(own)]}
		l.timer.Task, l.ring, l.sendStage, l.recvStage, l.idle = l, buffers[0], buffers[1], buffers[2], buffers[len(own):]
		l.sink, _ = adapter.Memory.SGE(l.ring.Bytes()[s.sendRing-prefixSize:], l.ring)
		return l, nil
	}
	return nil, lastErr
}

func (l *link) Open(plan rdma.Plan, events rdma.Events) (offer rdma.Offer, err error) {
	l.plan, l.events = plan, events
	ofRecords := verbs.Limits{SendDepth: fewRecords, RecvDepth: l.sizes.credits, SendSGEs: 1, Inline: wantInline}
	ofChunks := verbs.Limits{SendDepth: chunkDepth, RecvDepth: chunkDepth, SendSGEs: wantSGEs}
	if l.adapter.Info.Soft {
		ofRecords = verbs.Limits{SendDepth: softRecordDepth, RecvDepth: softRecordDepth, SendSGEs: 2}
		ofChunks.SendDepth, ofChunks.RecvDepth = softChunkDepth, softChunkDepth
	}
	if l.recordQP, err = l.adapter.NewQP(verbs.RC, ofRecords, l); err != nil {
		return offer, err
	}
	if l.chunkQP, err = l.adapter.NewQP(verbs.RC, ofChunks, l); err != nil {
		return offer, err
	}
	if l.paced() {
		l.sizes.chunk = min(l.sizes.chunk, pacedChunk)
	}
	l.psn = l.adapter.FirstSequence() % psnSpace
	offer = rdma.Offer{QPs: []verbs.QPN{l.recordQP.Num(), l.chunkQP.Num()}, PSN: l.psn, RecordSize: l.sizes.record, ChunkSize: l.sizes.chunk}
	if l.adapter.Info.Soft {
		l.soft = l.chunkQP.(verbs.SoftQP)
		l.soft.OnDemand(l.supplyLandings)
		l.recordQP.(verbs.SoftQP).OnDemand(l.supplyReceives)
		return offer, nil
	}
	l.inline, offer.Credits = l.recordQP.Limits().Inline, l.sizes.credits
	err = errors.Join(l.postReceives(), l.postLandings())
	l.owed = credits{} // the offer stands for these
	return offer, err
}

// paced reports whether the link runs the controller itself, on chunks. Hardware
// shows only delay; a controller that needs more is left to the NIC's own.
func (l *link) paced() bool { return !l.adapter.Info.Soft && l.plan.Algorithm.Needs == cc.SignalRTT }

func (l *link) Connect(a rdma.Agreement) error {
	peer := a.Offer
	switch {
	case l.cause != nil:
		return l.cause
	case len(peer.QPs) != 2 || peer.PSN >= psnSpace:
		return errors.New("the peer did not offer two queue pairs and a 24-bit PSN")
	case peer.Credits < minCredits && !a.Kind.Soft || peer.RecordSize < minRecord || peer.ChunkSize < minChunk:
		return fmt.Errorf("the peer offered too little: %d credits of %d bytes, and chunks of %d",
			peer.Credits, peer.RecordSize, peer.ChunkSize)
	}
	l.peerIsSoft, l.credits = a.Kind.Soft, credits{records: min(peer.Credits, maxCredits), chunks: 1}
	l.recordSize = min(peer.RecordSize, l.sizes.record)
	l.sizes.chunk = min(l.sizes.chunk, peer.ChunkSize)

	for i, qp := range l.queuePairs() {
		// Credits promise a receive for every send, so from hardware "receiver not
		// ready" is a bug and is not retried. When to give up on a silent peer is
		// for the watch on the TCP connection to say.
		c := verbs.Connection{
			Remote: a.Address, RemoteQP: peer.QPs[i], SendPSN: l.psn, RecvPSN: peer.PSN,
			MTU: int(a.Path.MTU), Class: a.Class, Timeout: hardwareTimeout, Retries: verbs.Forever, RNRRetries: 0,
		}
		if l.peerIsSoft {
			c.RNRRetries = verbs.Forever
		}
		if l.adapter.Info.Soft {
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
		controller, err := l.plan.NewController(cc.Path{MTU: chunk, RTT: a.Path.RTT, MaxWindow: chunkDepth * chunk})
		if err != nil {
			return err
		}
		l.pacing = &pacing{controller: controller}
	}
	l.connected = true
	return nil
}

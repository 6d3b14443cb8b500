package rc

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	psnSpace   = rdma.PSNSpace
	minCredits = 4
	minRecord  = 4 << 10
	minChunk   = 4 << 10
	// pacedChunk is the unit in which a controller paces a NIC, as in TIMELY.
	pacedChunk = 64 << 10

	// A link can have about this many SENDs in flight. A soft device, whose path may be long, has
	// more while they hold no more than its window.
	fewRecords, softRecordDepth = 32, 256
	fewChunks, softChunkDepth   = 8, 256
	// A NIC has up to this many.
	manyRecords, manyChunks = 128, 256
	// minRTT is how long two pollers may take to answer each other, however near they are.
	minRTT = 50 * time.Microsecond
	// Wishes, of which a device grants what it can.
	wantSGEs, softSGEs = 16, 32
	wantInline         = 256
)

func (protocol) NewLink(adapter *rdma.Adapter, rtt time.Duration, do func(func())) (rdma.Link, error) {
	s, err := rdma.Share(adapter, func() (*shared, error) { return newShared(adapter) })
	if err != nil {
		return nil, err
	}
	l := &link{adapter: adapter, shared: s, do: do, sizes: s.tiers[0]}
	l.timer.Task, l.receives = l, s.receives
	if !adapter.Info.Soft && s.srq == nil {
		if err := l.reserveReceives(); err != nil {
			return nil, err
		}
	}
	ofRecords, ofChunks := l.limits(rtt)
	l.recordDepth, l.chunkDepth = ofRecords.SendDepth, ofChunks.SendDepth
	adapter.Command(do, func() { err = l.makeQueuePairs(ofRecords, ofChunks) })
	if err != nil {
		l.releaseReceives()
		return nil, err
	}
	return l, nil
}

// limits lets a NIC have in flight what its link carries in two round trips: one for a
// chunk's credit, and one for the chunk.
func (l *link) limits(rtt time.Duration) (ofRecords, ofChunks verbs.Limits) {
	records, chunks, inline, sges := fewRecords, fewChunks, wantInline, wantSGEs
	switch info := &l.adapter.Info; {
	case info.Soft:
		return verbs.Limits{SendDepth: softRecordDepth, RecvDepth: softRecordDepth, SendSGEs: 2},
			verbs.Limits{SendDepth: softChunkDepth, RecvDepth: softChunkDepth, SendSGEs: softSGEs}
	case info.Emulated:
		// The processor copies every byte anyway, and wider queues would be most of an idle link's memory.
		records, inline, sges = fewChunks, prefixSize, 2
	case !l.adapter.Memory.Scarce():
		count := int(info.Rate.BytesIn(2*max(rtt, minRTT))) / l.sizes.chunk
		chunks = min(max(1<<bits.Len(uint(count)), fewChunks), manyChunks)
		records = min(chunks*fewRecords/fewChunks, manyRecords)
	}
	// Drivers add a slot, and round up to a power of two.
	return verbs.Limits{SendDepth: records - 1, RecvDepth: l.sizes.credits, SendSGEs: 1, Inline: inline},
		verbs.Limits{SendDepth: chunks - 1, RecvDepth: chunks - 1, SendSGEs: sges}
}

// reserveReceives is for a device without shared queues.
func (l *link) reserveReceives() (err error) {
	for _, z := range l.shared.tiers {
		var buffers []*mem.Buffer
		if buffers, err = l.adapter.Memory.Reserve(slices.Repeat([]int{z.record}, z.own)); err == nil {
			l.sizes.record, l.sizes.credits, l.receives = z.record, z.own, newReceives(&l.adapter.Memory, buffers)
			break
		}
	}
	return err
}

func (l *link) ownsReceives() bool { return l.receives != l.shared.receives }

func (l *link) releaseReceives() {
	if l.ownsReceives() {
		release(l.receives.buffers)
	}
}

func (l *link) makeQueuePairs(ofRecords, ofChunks verbs.Limits) (err error) {
	if l.recordQP, err = l.adapter.MakeQP(verbs.RC, ofRecords, l.shared.srq); err != nil {
		return err
	}
	if l.chunkQP, err = l.adapter.MakeQP(verbs.RC, ofChunks, nil); err != nil {
		l.recordQP.Discard()
	}
	return err
}

func (l *link) Open(plan rdma.Plan, events rdma.Events) (rdma.Offer, error) {
	l.plan, l.events = plan, events
	l.adapter.Adopt(l.recordQP, l)
	l.adapter.Adopt(l.chunkQP, l)
	if l.paced() {
		l.sizes.chunk = min(l.sizes.chunk, pacedChunk)
	}
	l.psn = l.adapter.FirstSequence() % psnSpace
	offer := rdma.Offer{QPs: []verbs.QPN{l.recordQP.Num(), l.chunkQP.Num()}, PSN: l.psn, RecordSize: l.sizes.record, ChunkSize: l.sizes.chunk}
	if l.adapter.Info.Soft {
		l.soft = l.chunkQP.QP.(verbs.SoftQP)
		l.soft.OnDemand(l.supplyLandings)
		l.recordQP.QP.(verbs.SoftQP).OnDemand(l.supplyReceives)
		return offer, nil
	}
	if l.ownsReceives() {
		l.receives.queue = l.recordQP
	}
	l.inline, offer.Credits, offer.Resumes = l.recordQP.Limits().Inline, l.sizes.credits, l.adapter.Info.Emulated
	return offer, l.refusal(l.receives.post())
}

// paced reports whether the link runs the controller itself, on chunks. Hardware
// shows only delay; a controller that needs more is left to the NIC's own.
func (l *link) paced() bool { return !l.adapter.Info.Soft && l.plan.Algorithm.Needs == cc.SignalRTT }

func (l *link) Connect(a rdma.Agreement) (err error) {
	l.do(func() { err = l.agree(a) })
	if err == nil {
		err = l.connectBoth(a)
	}
	l.do(func() {
		l.connected = err == nil
		l.Wake()
	})
	return err
}

func (l *link) agree(a rdma.Agreement) error {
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
	l.peerIsSoft, l.credits = a.Kind.Soft, credits{records: min(peer.Credits, maxCredits)}
	if peer.Resumes || l.adapter.Info.Emulated {
		l.resumption, l.inline = &resumption{agreement: a, downs: l.adapter.Downs}, min(l.inline, prefixSize) // a record that is inline is not kept
	}
	l.recordSize = min(peer.RecordSize, l.sizes.record)
	l.sizes.chunk = min(l.sizes.chunk, peer.ChunkSize)
	l.recordWindow, l.chunkWindow = math.MaxInt, l.chunkDepth*l.sizes.chunk
	switch {
	case l.soft != nil && l.peerIsSoft:
		l.chunkPrefix, l.sink = plainPrefix, make([]byte, prefixSize)
		l.chunkWindow = max(fewChunks*l.sizes.chunk, int(a.Path.MaxWindow))
	case l.soft != nil:
		l.chunkWindow = fewChunks * l.sizes.chunk
		l.sizes.chunk = l.chunkWithin(l.adapter.Info.Backlog)
	case l.peerIsSoft && a.Backlog > 0:
		// A NIC sends at once all that is posted, and the peer's socket must hold it. Either
		// window may be exceeded by one SEND.
		l.sizes.chunk = l.chunkWithin(a.Backlog)
		l.recordWindow, l.chunkWindow = max(int(a.Backlog)/16, 1), max(int(a.Backlog)/4, 1)
	}
	if !l.paced() {
		return nil
	}
	chunk := cc.Bytes(l.sizes.chunk)
	controller, err := l.plan.NewController(cc.Path{MTU: chunk, RTT: a.Path.RTT, MaxWindow: cc.Bytes(l.chunkDepth) * chunk})
	if err == nil {
		l.pacing = &pacing{controller: controller}
	}
	return err
}

// chunkWithin is the size of a chunk between a NIC and a soft device with this backlog.
func (l *link) chunkWithin(backlog cc.Bytes) int {
	if backlog <= 0 {
		return l.sizes.chunk
	}
	return min(l.sizes.chunk, max(int(backlog)/8&^(minChunk-1), minChunk))
}

func (l *link) connectBoth(a rdma.Agreement) (err error) {
	for i, qp := range []*rdma.QP{l.recordQP, l.chunkQP} {
		if err == nil {
			l.adapter.Command(l.do, func() { err = l.connect(qp, a.Offer.QPs[i], a) })
		}
	}
	return err
}

func (l *link) connect(qp *rdma.QP, remote verbs.QPN, a rdma.Agreement) error {
	c, err := a.Connection(l.adapter, l.plan)
	if err != nil {
		return err
	}
	c.RemoteQP, c.SendPSN, c.RecvPSN = remote, l.psn, a.Offer.PSN
	return qp.Connect(c)
}

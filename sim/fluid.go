package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// fluid is the flow model. Each flow has a rate in place of packets, and its times are in nanoseconds.
type fluid struct {
	allocator
	w   *world
	now float64
	// waiting have yet to start, sending are under way, and flying have left their senders.
	waiting, sending minHeap[*fluidFlow]
	flying           minHeap[*flow]
	// streams is where rebalance lists those that are sending.
	streams []*stream
	// busy counts the steps in which something was under way.
	busy uint64
}

// A fluidFlow had sent so much at settledAt.
type fluidFlow struct {
	stream
	flow            *flow
	sent, settledAt float64
}

func newFluid(w *world) *fluid { return &fluid{w: w, allocator: newAllocator(w.net)} }

func (m *fluid) open(f *flow, _ fabric.Path) {
	m.waiting.add(max(float64(f.start), m.now), &fluidFlow{stream: m.w.newStream(f.from, f.to, f.sourcePort, f.size), flow: f})
}

func (m *fluid) advance(until time.Duration) {
	for m.due() <= float64(until) {
		m.step()
	}
	m.now = float64(until)
	if len(m.sending)+len(m.flying) > 0 {
		m.busy++
	}
}

// due is the time of the next event.
func (m *fluid) due() float64 {
	return min(m.waiting.least(), m.sending.least(), m.flying.least(), m.reshareAt)
}

// step takes the next event. There must be one.
func (m *fluid) step() {
	m.now = m.due()
	switch m.now {
	case m.waiting.least():
		m.start(m.waiting.take())
	case m.sending.least():
		m.sent(m.sending.take())
	case m.flying.least():
		m.land(m.flying.take())
	default:
		m.rebalance()
	}
}

func (m *fluid) start(f *fluidFlow) {
	m.join(&f.stream, m.now)
	f.settledAt = m.now
	m.sending.add(m.now+float64(f.size)/f.rate, f)
}

func (m *fluid) sent(f *fluidFlow) {
	m.leave(&f.stream, m.now)
	f.flow.delivered = f.size
	m.flying.add(m.now+f.latency, f.flow)
}

func (m *fluid) land(f *flow) {
	now := time.Duration(m.now)
	m.w.landed(f, now)
	for _, tell := range []func(time.Duration){f.onLanded, f.onAcknowledged} {
		if tell != nil {
			tell(now)
		}
	}
}

func (m *fluid) rebalance() {
	m.settle()
	m.streams = m.streams[:0]
	for _, entry := range m.sending {
		m.streams = append(m.streams, &entry.value.stream)
	}
	m.reshare(m.streams, m.now)
	for i, entry := range m.sending {
		f := entry.value
		m.sending[i].key = m.now + max(float64(f.size)-f.sent, 0)/f.rate
	}
	m.sending.arrange()
}

func (m *fluid) settle() {
	for _, entry := range m.sending {
		f := entry.value
		f.sent, f.settledAt = f.sent+f.rate*(m.now-f.settledAt), m.now
		f.flow.delivered = min(int64(f.sent), f.size)
	}
}

func (m *fluid) headway() (mark uint64, hope bool) { return m.busy, true }

func (*fluid) report(r *Result) { r.Trace.Queue = nil }

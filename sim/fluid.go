package sim

import (
	"container/heap"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// Rates are shared out anew once one stream in reshareAfter has come or gone, or staleFor has
// passed since one did. Until then a new stream has an equal part of its most crowded link.
const (
	reshareAfter = 16
	staleFor     = float64(5 * time.Microsecond)
)

// fluid is the flow model. Each flow has a rate in place of packets, and its times are in nanoseconds.
type fluid struct {
	sharer
	w   *world
	now float64
	// waiting have yet to start, sending are under way, and flying have left their senders.
	waiting, sending, flying streamHeap
	// crowds counts the streams at each port.
	crowds    []int32
	changes   int
	reshareAt float64
	// busy counts the steps in which something was under way.
	busy uint64
}

func newFluid(w *world) *fluid {
	return &fluid{w: w, sharer: newSharer(w.net), crowds: make([]int32, w.net.PortCount()), reshareAt: math.Inf(1)}
}

func (m *fluid) open(f *flow, _ fabric.Path) {
	s := m.w.newStream(f.from, f.to, f.sourcePort, f.size)
	s.flow, s.due, s.onLanded = f, max(float64(f.start), m.now), func() { m.land(f) }
	heap.Push(&m.waiting, s)
}

func (m *fluid) advance(until time.Duration) {
	for {
		at := min(m.waiting.due(), m.sending.due(), m.flying.due(), m.reshareAt)
		if at > float64(until) {
			break
		}
		m.now = at
		switch at {
		case m.waiting.due():
			m.start(heap.Pop(&m.waiting).(*stream))
		case m.sending.due():
			s := heap.Pop(&m.sending).(*stream)
			m.count(s, -1)
			s.flow.delivered, s.due = s.flow.size, m.now+s.latency
			heap.Push(&m.flying, s)
			if s.onSent != nil {
				s.onSent()
			}
		case m.flying.due():
			heap.Pop(&m.flying).(*stream).onLanded()
		default:
			m.reshare()
		}
	}
	m.now = float64(until)
	if len(m.sending)+len(m.flying) > 0 {
		m.busy++
	}
}

func (m *fluid) start(s *stream) {
	m.count(s, 1)
	s.rate, s.settledAt = s.most, m.now
	for _, p := range s.path {
		s.rate = min(s.rate, perNanosecond(p)/float64(m.crowds[p.Number()])/s.wire)
	}
	s.due = m.now + float64(s.flow.size)/s.rate
	heap.Push(&m.sending, s)
}

// count is told of a stream that comes or goes.
func (m *fluid) count(s *stream, change int32) {
	for _, p := range s.path {
		m.crowds[p.Number()] += change
	}
	m.changes++
	m.reshareAt = min(m.reshareAt, m.now+staleFor)
	if m.changes*reshareAfter >= len(m.sending) {
		m.reshareAt = m.now
	}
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

func (m *fluid) reshare() {
	m.settle()
	m.share(m.sending)
	for _, s := range m.sending {
		s.due = m.now + max(float64(s.flow.size)-s.sent, 0)/s.rate
	}
	heap.Init(&m.sending)
	m.changes, m.reshareAt = 0, math.Inf(1)
}

func (m *fluid) settle() {
	for _, s := range m.sending {
		s.sent, s.settledAt = s.sent+s.rate*(m.now-s.settledAt), m.now
		s.flow.delivered = int64(s.sent)
	}
}

func (m *fluid) headway() (mark uint64, hope bool) { return m.busy, true }

func (*fluid) report(r *Result) { r.Trace.Queue = nil }

// A streamHeap has the stream that is due first on top.
type streamHeap []*stream

func (h streamHeap) Len() int           { return len(h) }
func (h streamHeap) Less(i, j int) bool { return h[i].due < h[j].due }
func (h streamHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *streamHeap) Push(s any)        { *h = append(*h, s.(*stream)) }

func (h *streamHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h streamHeap) due() float64 {
	if len(h) == 0 {
		return math.Inf(1)
	}
	return h[0].due
}

package sim

import (
	"container/heap"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// Rates are shared out anew once one stream in reshareAfter has come or gone. A single change waits for
// leastStale, or for staleShare of its stream's time. Until then a new stream has an equal part of its
// most crowded link. Sharing takes work for each stream, so the next waits
// restPerStream nanoseconds for each.
const (
	reshareAfter  = 16
	leastStale    = float64(5 * time.Microsecond)
	staleShare    = 1.0 / 256
	restPerStream = 0.25
)

// fluid is the flow model. Each flow has a rate in place of packets, and its times are in nanoseconds.
type fluid struct {
	sharer
	w   *world
	now float64
	// waiting have yet to start, sending are under way, and flying have left their senders.
	waiting, sending minHeap[*stream]
	flying           minHeap[landing]
	// streams is where reshare lists those that are sending.
	streams []*stream
	// crowds counts the streams at each port.
	crowds []int32
	// changes counts the streams that have come or gone since sharedAt.
	changes             int
	sharedAt, reshareAt float64
	// busy counts the steps in which something was under way.
	busy uint64
}

func newFluid(w *world) *fluid {
	return &fluid{w: w, sharer: newSharer(w.net), crowds: make([]int32, w.net.PortCount()), sharedAt: math.Inf(-1), reshareAt: math.Inf(1)}
}

func (m *fluid) open(f *flow, _ fabric.Path) {
	s := m.w.newStream(f.from, f.to, f.sourcePort, f.size)
	s.flow, s.onLanded = f, func(int64) { m.land(f) }
	m.waiting.add(max(float64(f.start), m.now), s)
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
		m.sent(m.sending[0].value)
	case m.flying.least():
		l := m.flying.take()
		l.onLanded(l.size)
	default:
		m.reshare()
	}
}

func (m *fluid) start(s *stream) {
	s.rate = s.most
	for _, p := range s.path {
		s.rate = min(s.rate, m.rates[p]/float64(m.crowds[p]+1)/s.wire)
	}
	m.count(s, 1)
	m.sending.add(s.begin(m.now), s)
}

// sent is told that the first stream's message has all left. The next one keeps its rate.
func (m *fluid) sent(s *stream) {
	m.flying.add(m.now+s.latency, landing{s.size, s.onLanded})
	if s.flow != nil {
		s.flow.delivered = s.size
	}
	s.sending = s.later.Len() > 0
	if s.sending {
		s.carry(m.w.cfg.MTU, s.later.Pop())
		m.sending.raise(s.begin(m.now))
		return
	}
	m.sending.take()
	m.count(s, -1)
}

// count is told of a stream that comes or goes.
func (m *fluid) count(s *stream, change int32) {
	for _, p := range s.path {
		m.crowds[p] += change
	}
	m.changes++
	at := m.now
	if m.changes*reshareAfter < len(m.sending) {
		// A stream without end counts as one that is as long as the run so far.
		at += max(leastStale, staleShare*min(float64(s.size)/s.rate, m.now))
	}
	m.reshareAt = min(m.reshareAt, max(at, m.sharedAt+restPerStream*float64(len(m.sending))))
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
	m.streams = m.streams[:0]
	for _, entry := range m.sending {
		m.streams = append(m.streams, entry.value)
	}
	m.share(m.streams)
	for i, s := range m.streams {
		m.sending[i].key = m.now + max(float64(s.size)-s.sent, 0)/s.rate
	}
	heap.Init(&m.sending)
	m.changes, m.sharedAt, m.reshareAt = 0, m.now, math.Inf(1)
}

func (m *fluid) settle() {
	for _, entry := range m.sending {
		s := entry.value
		s.sent, s.settledAt = s.sent+s.rate*(m.now-s.settledAt), m.now
		if s.flow != nil {
			s.flow.delivered = min(int64(s.sent), s.size)
		}
	}
}

func (m *fluid) headway() (mark uint64, hope bool) { return m.busy, true }

func (*fluid) report(r *Result) { r.Trace.Queue = nil }

// A landing is a message that has left its sender.
type landing struct {
	size     int64
	onLanded func(size int64)
}

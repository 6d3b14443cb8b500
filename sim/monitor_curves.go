package sim

import (
	"maps"
	"slices"
	"sort"

	"github.com/verbatim-rpc/verbatim/internal/wavesketch"
)

// layout has two rows of each kind, as μMon's code does.
func (m *monitor) layout() wavesketch.Layout {
	l := wavesketch.DefaultLayout
	l.Details, l.Width, l.HeavyWidth = m.cfg.Details, m.cfg.Buckets, max(m.cfg.Buckets/2, 1)
	return l
}

// departures returns those of a host in the period that starts with a window.
func (m *monitor) departures(host, first int) []departure {
	all := m.sent[host]
	index := func(window int) int {
		return sort.Search(len(all), func(i int) bool { return int(all[i].window) >= window })
	}
	return all[index(first):index(first+wavesketch.Default.Windows)]
}

// sketch returns what a host would report of that period.
func (m *monitor) sketch(l wavesketch.Layout, host, first int) *wavesketch.Estimates {
	s := wavesketch.New(l)
	for _, d := range m.departures(host, first) {
		s.Add(uint64(d.flow), int(d.window)-first, int64(d.bytes))
	}
	return s.Estimates()
}

// An exactCurve has a flow's counts from a window of its period on.
type exactCurve struct {
	first  int
	counts []float64
}

func (m *monitor) exact(host, first int) map[flowKey]*exactCurve {
	curves := make(map[flowKey]*exactCurve)
	for _, d := range m.departures(host, first) {
		c, window := curves[d.flow], int(d.window)-first
		if c == nil {
			c = &exactCurve{first: window}
			curves[d.flow] = c
		}
		c.counts = append(c.counts, make([]float64, window-c.first+1-len(c.counts))...)
		c.counts[window-c.first] += float64(d.bytes)
	}
	return curves
}

// A verdict sums up the accuracy and the cost of one layout.
type verdict struct {
	wavesketch.Accuracy
	curves, bytes int
}

func (m *monitor) judge(l wavesketch.Layout) (v verdict) {
	for host := range m.sent {
		for first := 0; first < m.windows; first += l.Windows {
			estimates, curves := m.sketch(l, host, first), m.exact(host, first)
			v.bytes += estimates.Bytes
			for _, flow := range slices.Sorted(maps.Keys(curves)) {
				if c := curves[flow]; len(c.counts) > 1 {
					a := wavesketch.Compare(c.counts, estimates.Of(uint64(flow))[c.first:][:len(c.counts)])
					v.Cosine, v.RelativeError, v.Energy, v.curves = v.Cosine+a.Cosine, v.RelativeError+a.RelativeError, v.Energy+a.Energy, v.curves+1
				}
			}
		}
	}
	n := float64(max(v.curves, 1))
	v.Accuracy = wavesketch.Accuracy{Cosine: round(v.Cosine / n), RelativeError: round(v.RelativeError / n), Energy: round(v.Energy / n)}
	return v
}

func (m *monitor) judgeCurves(r *Monitoring) {
	l := m.layout()
	v := m.judge(l)
	r.Curves, r.Cosine, r.RelativeError, r.EnergyRatio, r.Report = v.curves, v.Cosine, v.RelativeError, v.Energy, m.mbps(v.bytes, len(m.sent))
	l.Details = 0
	plain := m.judge(l)
	for plain.bytes < v.bytes && l.Levels > 0 {
		l.Levels--
		plain = m.judge(l)
	}
	r.PlainWindow, r.PlainCosine, r.PlainRelativeError = microseconds(wavesketch.Window<<l.Levels), plain.Cosine, plain.RelativeError
	r.PlainReport = m.mbps(plain.bytes, len(m.sent))
}

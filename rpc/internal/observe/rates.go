package observe

import (
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/internal/wavesketch"
)

// longWindow makes a period of 69 s.
const longWindow = wavesketch.Window << 12

// Rates keeps what one flow has sent, in short windows and in long ones.
type Rates struct {
	Bytes       uint64
	short, long periods
}

// periods has the current period of a curve, and the one before.
type periods struct {
	curves  [2]wavesketch.Curve
	current int
}

// Add counts bytes that leave now.
func (r *Rates) Add(bytes int) {
	t := spin.Now()
	r.Bytes += uint64(bytes)
	r.short.add(t/wavesketch.Window, bytes)
	r.long.add(t/longWindow, bytes)
}

func (p *periods) add(window time.Duration, bytes int) {
	if c := &p.curves[p.current]; c.Windows > 0 && c.Add(int64(window), int64(bytes)) {
		return
	}
	p.current ^= 1
	c := &p.curves[p.current]
	c.Shape = wavesketch.Default
	c.Reset()
	c.Add(int64(window), int64(bytes))
}

// Report copies what is kept, and returns a function that draws it: the short windows up to the
// last that had traffic, and the long ones up to now.
func (r *Rates) Report() func() []snapshot.Curve {
	short, long := r.short.reports(), r.long.reports()
	return func() []snapshot.Curve {
		if short[0].Windows == 0 {
			return nil
		}
		t := spin.Now()
		return []snapshot.Curve{
			draw(short, wavesketch.Window, short[0].First+int64(short[0].Windows), t),
			draw(long, longWindow, int64(t/longWindow)+1, t),
		}
	}
}

func (p *periods) reports() [2]wavesketch.Report {
	return [2]wavesketch.Report{p.curves[p.current].Report(), p.curves[p.current^1].Report()}
}

// draw rebuilds a period's worth of windows, up to end.
func draw(reports [2]wavesketch.Report, window time.Duration, end int64, present time.Duration) snapshot.Curve {
	counts := make([]float64, wavesketch.Default.Windows)
	for _, r := range reports {
		for i, n := range r.Counts() {
			if at := r.First + int64(i) - end + int64(len(counts)); at >= 0 {
				counts[at] = max(n, 0)
			}
		}
	}
	c := snapshot.Curve{Window: window, Windows: len(counts), Ago: max(present-time.Duration(end)*window, 0)}
	for w, n := range counts {
		mbps := math.Round(8*n/window.Seconds()) / 1e6
		if w == 0 || mbps != c.Steps[len(c.Steps)-1].Mbps {
			c.Steps = append(c.Steps, snapshot.Step{From: w, Mbps: mbps})
		}
	}
	return c
}

package sim

import (
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/wavesketch"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// monitorPeriod is that of a sketch.
const monitorPeriod = 2048 * wavesketch.Window

// maxMonitored bounds the packets of a run, since the truth has an entry for each.
const maxMonitored = 50e6

// Monitoring says how much μMon's methods see, and at what cost.
type Monitoring struct {
	// Cosine, RelativeError and EnergyRatio compare each flow's rebuilt curve with its exact counts,
	// from its first packet in a period to its last. They are means over the Curves that span more than one window.
	Curves        int     `json:"curves"`
	Cosine        float64 `json:"cosine"`
	RelativeError float64 `json:"relative_error"`
	EnergyRatio   float64 `json:"energy_ratio"`
	// Report is what a host sends of its sketch.
	Report float64 `json:"report_mbps"`
	// These are of the same table with plain windows, the widest whose reports are no smaller.
	PlainWindow        float64 `json:"plain_window_us"`
	PlainCosine        float64 `json:"plain_cosine"`
	PlainRelativeError float64 `json:"plain_relative_error"`
	PlainReport        float64 `json:"plain_report_mbps"`

	// Events are the times that a port's queue was long enough for marks. In the HeavyEvents it passed the
	// upper threshold, and EventRecall is the share of those in which a mark was sampled.
	Events      int      `json:"events"`
	HeavyEvents int      `json:"heavy_events"`
	EventRecall *float64 `json:"event_recall,omitempty"`
	// RecallByPeak has the recall of all events, by their longest queue.
	RecallByPeak []PeakRecall `json:"recall_by_peak,omitempty"`
	// Mirror is what a switch sends of its samples.
	Mirror float64 `json:"mirror_mbps"`

	// Replay is the event with the most samples, if any has one.
	Replay *Replay `json:"-"`
}

// A monitor keeps the truth of a run, and what switches mirror of it.
type monitor struct {
	*world
	began cc.Time
	// windows is how many the run's duration has.
	windows int
	// sent has the data packets of each host, in order.
	sent [][]departure
	// ports has each switch's port by its number.
	ports []monitoredPort
}

// A flowKey is what a NIC or a switch knows a flow by: its hosts, and a part of its queue pair's number.
type flowKey uint64

func keyOf(p *fabric.Packet, qp uint32) flowKey {
	return flowKey(p.From)<<44 | flowKey(p.To)<<24 | flowKey(qp)
}

func (k flowKey) from() int { return int(k >> 44) }
func (k flowKey) to() int   { return int(k >> 24 & (1<<20 - 1)) }

type departure struct {
	flow          flowKey
	window, bytes int32
}

type monitoredPort struct {
	*fabric.Port
	// queues has the longest in each window, of the windows in which that could cause a mark.
	queues   []queuePeak
	mirrored []mirrored
}

type queuePeak struct {
	window int
	bytes  cc.Bytes
}

type mirrored struct {
	flow  flowKey
	psn   uint32
	bytes int32
	at    time.Duration
}

func (c *Config) checkMonitor() error {
	err := errors.Join(within("details", c.Details, 0, 2048), within("buckets", c.Buckets, 1, 1024), within("sampling", c.Sampling, 1, 1<<16))
	hosts := max(c.Hosts, 2)
	if c.Wiring != nil {
		hosts = len(c.Wiring.nodes)
	}
	packets := float64(hosts) * c.Load * float64(c.Rate.BytesIn(c.Duration)) / min(c.Workload.Mean(), float64(c.MTU))
	switch {
	case err != nil:
		return err
	case bits.OnesCount(uint(c.Sampling)) != 1:
		return fmt.Errorf("--sampling must be a power of two, such as 64, not %d", c.Sampling)
	case c.Transport != "rc":
		return errors.New("flows are told apart by their queue pairs; choose --transport rc")
	case c.Duration == 0:
		return errors.New("--duration must be at least 10us")
	case packets > maxMonitored:
		return fmt.Errorf("the exact counts of %.0f million packets are too many to keep; shorten --duration, or lower --hosts", packets/1e6)
	}
	return nil
}

func (w *world) monitored() iter.Seq[flow] {
	c, hosts := w.cfg, len(w.net.Hosts())
	m := &monitor{
		world: w, began: w.net.Now(), windows: int((c.Duration + wavesketch.Window - 1) / wavesketch.Window),
		sent: make([][]departure, hosts), ports: make([]monitoredPort, w.net.PortCount()),
	}
	for _, p := range w.net.Ports() {
		m.ports[p.Number()].Port = p
	}
	threshold := c.marking().Min
	w.net.SetTap(func(p *fabric.Packet, out *fabric.Port, _, _ bool) {
		if at := out.Now().Sub(m.began); p.Service != fabric.Control && at < c.Duration {
			m.see(p, out, at, threshold)
		}
	})
	w.monitor = m
	return w.uniform(hosts)
}

func (m *monitor) see(p *fabric.Packet, out *fabric.Port, at time.Duration, threshold cc.Bytes) {
	qp, psn := simhost.Numbers(p.Data)
	window := int(at / wavesketch.Window)
	if out.OnHost() {
		m.sent[p.From] = append(m.sent[p.From], departure{keyOf(p, qp), int32(window), p.Size})
		return
	}
	port := &m.ports[out.Number()]
	if last := len(port.queues) - 1; last >= 0 && port.queues[last].window == window {
		port.queues[last].bytes = max(port.queues[last].bytes, out.Queue())
	} else if out.Queue() > threshold {
		port.queues = append(port.queues, queuePeak{window, out.Queue()})
	}
	if p.Marked() && psn%uint32(m.cfg.Sampling) == 0 {
		port.mirrored = append(port.mirrored, mirrored{keyOf(p, qp), psn, p.Size + fabric.Overhead, at})
	}
}

func (m *monitor) report() *Monitoring {
	r := new(Monitoring)
	m.judgeCurves(r)
	m.judgeEvents(r)
	return r
}

// mbps is the rate of each of so many senders that have sent some bytes in the run.
func (m *monitor) mbps(bytes, senders int) float64 {
	return round(1000 * gbps(int64(bytes), m.cfg.Duration) / float64(senders))
}

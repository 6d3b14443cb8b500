package cc

import "time"

func init() { Register(Algorithm{Name: "hpcc", Needs: SignalTelemetry, New: newHPCC}) }

const (
	// hpccFlows is how many flows' default increases fit in the headroom that eta leaves.
	hpccFlows = 64
	// blindAfter is how many rounds without telemetry make a flow go by delay.
	blindAfter = 4
)

// hpcc sets the window from the load that the busiest switch reports, so that the
// link stays just short of full and no queue forms.
type hpcc struct {
	// swift takes over on a path whose switches record nothing.
	swift

	eta      float64
	maxStage int
	baseRTT  time.Duration // T, or derived
	lineRate Rate          // or Unpaced

	// load is U: the bytes in flight at the busiest hop, over what it carries in T.
	load       float64
	bottleneck Rate
	// silence counts the rounds since the last telemetry, and fresh says that the
	// window has yet to follow that.
	silence int
	fresh   bool

	// Every acknowledgement scales the same reference, which moves once per round.
	// Otherwise each would react anew to one queue.
	reference    packets
	referencedAt Time
	stage        int
	// filled says that the link has been full, or that its rate was given.
	filled bool
}

func newHPCC(path Path, params Params) (Controller, error) {
	h := &hpcc{eta: 0.95, maxStage: 5, baseRTT: derived, silence: blindAfter}
	err := h.init("hpcc", path, params,
		fractionParam("eta", &h.eta, 0.01, 1),
		countParam("max_stage", &h.maxStage, 0, 1000),
		durationParam("base_rtt", &h.baseRTT, time.Nanosecond),
		rateParam("line_rate", &h.lineRate),
	)
	if err != nil {
		return nil, err
	}
	if _, set := params["initial_window"]; !set && h.lineRate != Unpaced {
		h.initial = h.lineRate.packetsIn(h.period(), path.MTU)
		h.resize(h.initial)
	}
	h.filled = h.lineRate != Unpaced
	if h.filled {
		h.load = 1
	}
	h.reference = h.size
	return h, nil
}

// period is T. Hosts that send in bursts fill a link only on average over their delay.
func (h *hpcc) period() time.Duration {
	return orDerived(h.baseRTT, max(h.path.least, h.path.hostDelay))
}

func (h *hpcc) OnTelemetry(hops []Hop) {
	period := h.period()
	var load, gain float64
	for _, hop := range hops {
		u := (float64(hop.Queue)/period.Seconds() + float64(RateOf(hop.Sent, hop.Elapsed))) / float64(hop.Rate)
		if u >= load {
			load, gain, h.bottleneck = u, min(float64(hop.Elapsed)/float64(period), 1), hop.Rate
		}
	}
	if h.load == 0 {
		gain = 1
	}
	h.load, h.silence, h.fresh = blend(h.load, load, gain), 0, true
}

func (h *hpcc) blind() bool { return h.silence >= blindAfter }

func (h *hpcc) OnAck(a Ack) {
	roundEnded := h.measure(&a)
	if h.blind() {
		h.react(&a, roundEnded)
		h.reference, h.referencedAt = h.size, a.Now
		return
	}
	h.queue.judge(&a, h.target())
	if h.fresh {
		h.follow(&a)
	} else if roundEnded {
		h.silence++
	}
	h.fresh = false
}

// follow sets the window from the load.
func (h *hpcc) follow(a *Ack) {
	period, size, stage := h.period(), h.reference, h.stage+1
	h.filled = h.filled || h.load >= h.eta
	if h.load >= h.eta || h.stage >= h.maxStage || !h.filled {
		gain := h.eta / max(h.load, 1e-3)
		if h.lineRate == Unpaced {
			gain = min(gain, 2) // nothing else bounds it, and the host may be the bottleneck
		}
		size, stage = size*packets(gain), 0
	}
	size += orDerived(h.step, h.bottleneck.packetsIn(period, h.path.mtu)*packets(1-h.eta)/hpccFlows)
	if !a.Limited {
		size = min(size, max(h.reference, h.initial))
	}
	if h.lineRate != Unpaced {
		size = min(size, h.lineRate.packetsIn(period, h.path.mtu))
	}
	h.resize(size)
	if a.SentAt >= h.referencedAt && (h.baseRTT != derived || a.Now.Sub(h.referencedAt) >= period) {
		h.reference, h.referencedAt, h.stage = h.size, a.Now, stage
	}
}

func (h *hpcc) OnCongestion(s Signal) {
	before := h.size
	h.onLoss(&s)
	if h.size < before {
		h.reference = h.size
	}
}

func (h *hpcc) Limit(now Time) (Bytes, Rate) {
	if h.blind() {
		window, rate := h.swift.Limit(now)
		return window, slower(rate, h.lineRate)
	}
	window, _ := h.limit()
	return window, slower(h.rateOver(h.period()), h.lineRate)
}

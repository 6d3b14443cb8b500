package cc

import (
	"math"
	"slices"
	"time"
)

const (
	// The first window is initialBytes, within these numbers of packets.
	initialBytes                   = 64 << 10
	minInitial, maxInitial packets = 2, 32

	// The defaults for excess, which are Swift's.
	defaultBeta, defaultMaxMDF = 0.8, 0.5

	// lossBurst is how far losses may run ahead of the tolerated share before
	// they count as heavy. Random loss at a third of that share seldom does.
	lossBurst packets = 6

	// A flow learns that a queue has gone only from its next packet. So no cut leaves
	// more than longestGap between two, or gapRTTs round trips if that is longer.
	longestGap = 50 * time.Millisecond
	gapRTTs    = 4
)

// A window is what the built-in controllers share: a congestion window with a
// slow start, an additive increase and a response to loss, and the measurements
// that their defaults come from.
type window struct {
	path  gauge
	queue queueWatch

	// Invariant: least <= size <= most. Below threshold, size doubles each round.
	size, least, most, threshold packets
	initial                      packets
	// step is the increase per round, or derived.
	step  packets
	cutAt Time

	lossCut, lossTolerance float64
	// lossDebt is what was lost beyond the tolerated share. It may reach lossBurst, or
	// lossRun of the window if that is more.
	lossDebt, lossRun packets
	// timeouts counts those since the last acknowledgement.
	timeouts, timeoutLimit int
}

func newWindow(path Path) window {
	return window{
		path: newGauge(path), queue: queueWatch{filter: true},
		initial: firstWindow(path.MTU),
		least:   0.01, most: max(packetsIn(path.MaxWindow, path.MTU), 1), threshold: derived,
		step: derived, cutAt: math.MinInt64,
		lossCut: 0.5, lossTolerance: 0.03, timeoutLimit: 5,
	}
}

func firstWindow(mtu Bytes) packets {
	return min(max(packetsIn(initialBytes, mtu), minInitial), maxInitial)
}

func (w *window) hostDelay() time.Duration { return w.path.hostDelay }

// configure applies params to the window and to a controller's own table.
func (w *window) configure(controller string, params Params, own ...param) error {
	mtu, most := w.path.mtu, w.most
	table := slices.Concat(own, w.path.params(), []param{
		sizeParam("initial_window", &w.initial, mtu),
		sizeParam("min_window", &w.least, mtu),
		sizeParam("max_window", &w.most, mtu),
		sizeParam("slow_start_until", &w.threshold, mtu),
		sizeParam("ai", &w.step, mtu),
		fractionParam("loss_cut", &w.lossCut, 0, 0.99),
		fractionParam("loss_tolerance", &w.lossTolerance, 0, 0.5),
		countParam("timeout_limit", &w.timeoutLimit, 1, 100),
		switchParam("spike_filter", &w.queue.filter),
	})
	if err := parse(controller, params, table); err != nil {
		return err
	}
	if _, set := params["max_window"]; set && w.least > w.most {
		return errOrder(controller, "min_window", "max_window")
	}
	// The user does not know the path's bound, so going over it is no error.
	w.most = min(w.most, most)
	w.least = min(w.least, w.most)
	w.threshold = orDerived(w.threshold, w.most)
	w.resize(w.initial)
	return nil
}

// measure takes in an acknowledgement, and reports whether it ends a round.
func (w *window) measure(a *Ack) bool {
	w.timeouts = 0
	if w.lossDebt > 0 {
		w.lossDebt = max(0, w.lossDebt-packets(w.lossTolerance)*packetsIn(a.Bytes, w.path.mtu))
	}
	return w.path.add(a)
}

// grow opens the window for an acknowledgement that showed no congestion.
func (w *window) grow(a *Ack) {
	// A flow that is not limited may regain what a new one gets, and no more. One
	// that is may be held by its rate or its recovery, and not use its window.
	ceiling := max(w.initial, 1)
	if a.Limited {
		ceiling = max(2*w.path.peakFlight(), 2)
	}
	if w.size >= min(ceiling, w.most) {
		return
	}
	acked := packetsIn(a.Bytes, w.path.mtu)
	switch {
	case w.size < w.threshold:
		ceiling = min(ceiling, w.threshold)
	case w.size < 1:
		acked = max(acked, 1) * orDerived(w.step, stepFor(w.size))
	default:
		acked *= orDerived(w.step, stepFor(w.size)) / w.size
	}
	w.resize(min(w.size+acked, ceiling))
}

// stepFor is the default increase per round of a flow that sends n packets in
// one. It is gentle for a crowd of small flows and brisk on a fat path, and
// grows more slowly than n, so flows still converge on equal shares.
func stepFor(n packets) packets { return packets(math.Sqrt(float64(n))) / 4 }

// excess is the fraction to cut for a round trip of delay: beta times its share
// beyond the target, up to most.
func excess(delay, target time.Duration, beta, most float64) float64 {
	return min(beta*float64(max(delay-target, 0))/float64(delay), most)
}

// cut takes a fraction off the window, unless the packet that showed congestion
// was sent before the last cut.
func (w *window) cut(now, sentAt Time, fraction float64) {
	if sentAt >= w.cutAt {
		w.resize(w.size * packets(1-fraction))
		w.threshold, w.cutAt = w.size, now
	}
}

func (w *window) resize(size packets) { w.size = min(max(size, w.least), w.most) }

// onLoss responds to every kind of signal but CNP.
func (w *window) onLoss(s *Signal) {
	switch {
	case w.lossCut == 0:
	case s.Kind == Timeout:
		w.onTimeout(s.Now)
	case s.Kind == Trim, s.Kind == Loss && w.congestive(s.Bytes):
		w.cut(s.Now, s.SentAt, w.lossCut)
	}
}

// congestive records a loss, and reports whether it is heavy or comes with a
// standing queue. Any other is taken for damage, which slowing would not cure.
func (w *window) congestive(lost Bytes) bool {
	debt := w.lossDebt + packetsIn(lost, w.path.mtu)
	w.lossDebt = min(debt, max(lossBurst, w.lossRun*w.size))
	return debt > w.lossDebt || w.queue.delay > 0 || w.lossTolerance == 0
}

// onTimeout cuts at each timeout, but leaves the threshold where the first put
// it: a peer that only paused is soon back at half speed. Before a round trip has been
// measured the timer is a guess, and does not end slow start.
func (w *window) onTimeout(now Time) {
	w.resize(w.size * packets(1-w.lossCut))
	w.cutAt = now
	w.timeouts++
	if w.timeouts == 1 && w.path.sampled {
		w.threshold = w.size
	}
	if w.timeouts >= w.timeoutLimit {
		w.size = w.least
	}
}

// limit returns the window, and a rate if it is less than the one packet that a
// sender may always have in flight.
func (w *window) limit() (Bytes, Rate) {
	if w.size >= 1 {
		return w.size.bytes(w.path.mtu), Unpaced
	}
	return w.path.mtu, w.rateOver(w.path.smoothed)
}

// rateOver is the rate of one window every d.
func (w *window) rateOver(d time.Duration) Rate { return max(w.size.per(d, w.path.mtu), w.slowest()) }

// slowest is the rate below which no parameter lets a flow be cut.
func (w *window) slowest() Rate {
	return max(packets(1).per(max(longestGap, gapRTTs*w.path.smoothed), w.path.mtu), slowestRate)
}

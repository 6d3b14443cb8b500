package fabric

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	// Thresholds that are learned start at firstThreshold frames.
	firstThreshold = 4
	// An epoch lasts so many round trips of a link's credits.
	epochRoundTrips = 10
)

// DFAR is our reading of the routing of that name, for trees. A packet goes up by the shortest
// queue, but each port other than D-mod-K's has a threshold added to its own. The thresholds are
// so many frames, or if that is negative, learned.
func DFAR(frames float64) Router {
	return func(n *Network, r *routes) {
		var descents []descent
		start := frames
		if frames < 0 {
			descents, start = make([]descent, len(n.switches)), firstThreshold
		}
		thresholds := slices.Repeat([]float64{start * float64(n.cfg.Frame)}, n.ports)
		r.pick = func(s *node, p *Packet) *Port {
			if up := s.toward(p.To); descents != nil && len(up) > 1 {
				descents[s.index].observe(up, thresholds)
			}
			ports := s.choices(p.To)
			preferred := s.dModK(p.To, ports)
			if !slices.ContainsFunc(ports, func(o *Port) bool { return thresholds[o.number] <= float64(preferred.queued) }) {
				return preferred
			}
			return cheapest(s, ports, func(o *Port) float64 {
				if o == preferred {
					return float64(o.queued)
				}
				return float64(o.queued) + thresholds[o.number]
			})
		}
	}
}

// A descent adjusts a switch's thresholds, one after the other. It tries one a frame higher for an
// epoch and a frame lower for the next, and keeps the one with which its ports were less occupied.
type descent struct {
	// epochs counts those that have begun, and the last ends at end.
	epochs int
	end    cc.Time
	// before is the threshold before its trial, and raisedCost what its first epoch measured.
	before, raisedCost float64
	sum                cc.Bytes
	samples            int
}

// observe is called for each packet that goes up.
func (d *descent) observe(up []*Port, thresholds []float64) {
	if up[0].Now() >= d.end {
		d.nextEpoch(up, thresholds)
	}
	for _, p := range up {
		d.sum += p.occupancy()
	}
	d.samples++
}

func (d *descent) nextEpoch(up []*Port, thresholds []float64) {
	frame, link := up[0].node.net.cfg.Frame, up[0].link
	onTrial := func(epoch int) *float64 { return &thresholds[up[epoch/2%len(up)].number] }
	cost := float64(d.sum) / float64(max(d.samples, 1))
	if d.epochs%2 == 1 {
		d.raisedCost, *onTrial(d.epochs) = cost, max(d.before-float64(frame), 0)
	} else {
		if d.epochs > 0 && d.raisedCost <= cost {
			*onTrial(d.epochs - 1) = d.before + float64(frame)
		}
		d.before = *onTrial(d.epochs)
		*onTrial(d.epochs) += float64(frame)
	}
	d.epochs, d.sum, d.samples = d.epochs+1, 0, 0
	d.end = up[0].Now().Add(epochRoundTrips * link.Rate.TimeFor(CreditLoop(link.BDP(), frame)))
}

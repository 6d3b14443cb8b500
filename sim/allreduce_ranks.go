package sim

import (
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A channel carries messages from one host to another, in order.
type channel interface{ Write(n int64) }

// A carrier is a model's part in running a schedule.
type carrier interface {
	// channel tells landed of the bytes that arrive. It returns nil if it has failed the run.
	channel(from, to fabric.Address, sourcePort uint16, landed func(n int64)) channel
	// enter has f called as soon as the host may write, and clock returns the time there.
	enter(host fabric.Address, f func())
	clock(host fabric.Address) time.Duration
}

// ranks run a schedule, over a channel for each pair and direction. Adding takes no time.
type ranks struct {
	carrier
	*timetable
	all []*rank
}

type rank struct {
	*ranks
	number int
	host   fabric.Address
	// It has a channel to each of receivers. untaken has the bytes that have come from each of
	// senders, and that no step has taken.
	receivers, senders []int32
	channels           []channel
	untaken            []int64
	// sent and received count steps. part is how much has come of the next to be received.
	sent, received int
	part           float64
	running        bool
	doneAt         time.Duration
	// onDone, if set, is called whenever it has its result.
	onDone func()
}

func (w *world) connectRanks(c carrier, t *timetable, hosts []fabric.Address) *ranks {
	g := &ranks{carrier: c, timetable: t}
	for number, host := range hosts {
		g.all = append(g.all, &rank{ranks: g, number: number, host: host})
	}
	for _, r := range g.all {
		for i := range g.distinct * g.Window {
			to := g.Step(r.number, i).To
			if to == schedule.None || slices.Contains(r.receivers, int32(to)) {
				continue
			}
			peer := g.all[to]
			place := len(peer.senders)
			peer.senders, peer.untaken = append(peer.senders, int32(r.number)), append(peer.untaken, 0)
			opened := c.channel(r.host, peer.host, w.pairPort(r.number, to), func(n int64) {
				peer.untaken[place] += n
				peer.proceed()
			})
			if opened == nil {
				return g
			}
			r.receivers, r.channels = append(r.receivers, int32(to)), append(r.channels, opened)
		}
	}
	return g
}

func (g *ranks) start() {
	for _, r := range g.all {
		r.start()
	}
}

func (r *rank) start() {
	r.sent, r.received = 0, 0
	r.enter(r.host, func() {
		r.running = true
		r.proceed()
	})
}

func (g *ranks) progress() (share float64, end time.Duration) {
	var steps float64
	for _, r := range g.all {
		steps, end = steps+float64(r.received)+r.part, max(end, r.doneAt)
	}
	return steps / float64(g.Steps*len(g.all)), end
}

// proceed takes the steps that the schedule's rules allow.
func (r *rank) proceed() {
	if !r.running {
		return
	}
	for r.part = 0; r.received < r.Steps; r.received++ {
		if step := r.Step(r.number, r.received); step.From != schedule.None {
			size, untaken := bytesOf(step.Receive), &r.untaken[slices.Index(r.senders, int32(step.From))]
			if *untaken < size {
				r.part = float64(*untaken) / float64(size) / 2 // never to be rounded up to a whole step
				break
			}
			*untaken -= size
		}
	}
	for ; r.sent < min(r.received+r.Window, r.Steps); r.sent++ {
		if step := r.Step(r.number, r.sent); step.To != schedule.None {
			r.channels[slices.Index(r.receivers, int32(step.To))].Write(bytesOf(step.Send))
		}
	}
	if r.received == r.Steps {
		r.running, r.doneAt = false, r.clock(r.host)
		if r.onDone != nil {
			r.onDone()
		}
	}
}

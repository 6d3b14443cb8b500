package sim

import (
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
	to     map[int]channel
	// from has the bytes that have come from each peer, and that no step has taken.
	from map[int]int64
	// sent and received count steps. part is how much has come of the next to be received.
	sent, received int
	part           float64
	running        bool
	doneAt         time.Duration
	// onDone, if set, is called whenever it has its result.
	onDone func()
}

func (w *world) newRanks(c carrier) *ranks {
	return w.connectRanks(c, w.cfg.timetable(), w.placeRanks())
}

func (w *world) connectRanks(c carrier, t *timetable, hosts []fabric.Address) *ranks {
	g := &ranks{carrier: c, timetable: t}
	for number, host := range hosts {
		g.all = append(g.all, &rank{ranks: g, number: number, host: host, to: map[int]channel{}, from: map[int]int64{}})
	}
	for _, r := range g.all {
		for i := range g.distinct * g.Window {
			to := g.Step(r.number, i).To
			if to == schedule.None || r.to[to] != nil {
				continue
			}
			peer := g.all[to]
			r.to[to] = c.channel(r.host, peer.host, w.pairPort(r.number, to), func(n int64) {
				peer.from[r.number] += n
				peer.proceed()
			})
			if r.to[to] == nil {
				return g
			}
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
			size := bytesOf(step.Receive)
			if r.from[step.From] < size {
				r.part = float64(r.from[step.From]) / float64(size) / 2 // never to be rounded up to a whole step
				break
			}
			r.from[step.From] -= size
		}
	}
	for ; r.sent < min(r.received+r.Window, r.Steps); r.sent++ {
		if step := r.Step(r.number, r.sent); step.To != schedule.None {
			r.to[step.To].Write(bytesOf(step.Send))
		}
	}
	if r.received == r.Steps {
		r.running, r.doneAt = false, r.clock(r.host)
		if r.onDone != nil {
			r.onDone()
		}
	}
}

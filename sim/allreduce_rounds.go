package sim

import (
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// About maxFollowed messages are followed one by one, and at least twice minFollowed rounds. Rounds
// take the same time each by then, and the rest are added up.
const maxFollowed, minFollowed = 1 << 25, 128

// An estimate is the flow model's allreduce where all rounds are alike, or there are too many messages to
// share the links out anew for each. Those of a round share them, as if no rank were ahead of another, and
// each leaves when the schedule's rules allow. Its times are in nanoseconds.
type estimate struct {
	*world
	table *timetable
	hosts []fabric.Address
	// steps has the messages of each, for the distinct rounds.
	steps [][]passage
	// ready has, for each step of the next round, when each rank has received all that it waits for.
	ready [][]float64
	// received is when each rank had all so far. free is when each of its streams has sent all so far.
	received []float64
	free     [][]float64
	// followed counts rounds, and halfway is when half of them had ended.
	followed      int
	halfway, time float64
}

// A passage is a message, which takes so long to leave, and then its latency. A rank has a stream for
// each peer of a round, and the first of one round follows the first of the last.
type passage struct {
	from, to, stream int32
	leaving, latency float32
}

// poll does a part of the work.
func (e *estimate) poll() float64 {
	c := e.cfg
	if c.Algorithm == "switch" {
		pieces, size := packetsOf(int64(c.Size), c.MTU), int(min(int64(c.Size), int64(c.MTU)))+aggregate.Overhead
		path := e.pathOf(0, e.last(), 0)
		e.time = float64(path.Transit(pieces, size, size) + path.Transit(1, size, size))
		return 1
	}
	if e.table == nil {
		e.table, e.hosts, e.received = c.timetable(), e.placeRanks(), make([]float64, c.Hosts)
		for range e.table.Window {
			e.ready, e.free = append(e.ready, make([]float64, c.Hosts)), append(e.free, make([]float64, c.Hosts))
		}
	}
	t := e.table
	if round := len(e.steps) / t.Window; round < t.distinct {
		e.steps = append(e.steps, e.share(round)...)
		return float64(round+1) / float64(t.distinct) / 2
	}
	// Each half of what is followed is whole batches, unless all rounds are alike.
	all, half := t.stages*t.batches, t.distinct*max(maxFollowed/2/(c.Hosts*t.Window*t.distinct), minFollowed/t.distinct, 2)
	for range max(min(all, 2*half)/100, 1) {
		e.follow(e.steps[e.followed%t.distinct*t.Window:][:t.Window])
		e.followed++
		if e.followed == half {
			e.halfway = slices.Max(e.received)
		}
		if e.followed == min(all, 2*half) {
			e.time = slices.Max(e.received)
			e.time += (e.time - e.halfway) * float64(all-e.followed) / float64(half)
			return 1
		}
	}
	return 0.5 + float64(e.followed)/float64(min(all, 2*half))/2
}

// share finds how long the messages of a round take.
func (e *estimate) share(round int) [][]passage {
	steps, firsts := make([][]passage, e.table.Window), make([]int, len(e.hosts))
	var streams []*stream
	var peers []int
	for from, host := range e.hosts {
		firsts[from], peers = len(streams), peers[:0]
		for i := range steps {
			step := e.table.Step(from, round*len(steps)+i)
			if step.To == schedule.None {
				continue
			}
			if !slices.Contains(peers, step.To) {
				s := e.newStream(host, e.hosts[step.To], e.pairPort(from, step.To), bytesOf(step.Send))
				s.weight, peers, streams = 0, append(peers, step.To), append(streams, s)
			}
			// A rank's messages to several peers end together, since a link that one leaves goes to the rest.
			own := slices.Index(peers, step.To)
			streams[firsts[from]+own].weight += float64(bytesOf(step.Send))
			steps[i] = append(steps[i], passage{from: int32(from), to: int32(step.To), stream: int32(own), leaving: float32(bytesOf(step.Send))})
		}
	}
	e.model.(*fluid).share(streams)
	for _, step := range steps {
		for i := range step {
			p := &step[i]
			s := streams[firsts[p.from]+int(p.stream)]
			p.leaving, p.latency = p.leaving/float32(s.rate), float32(s.latency)
		}
	}
	return steps
}

func (e *estimate) follow(round [][]passage) {
	for i, step := range round {
		for _, p := range step {
			free := &e.free[p.stream][p.from]
			*free = max(*free, e.ready[i][p.from]) + float64(p.leaving)
			e.received[p.to] = max(e.received[p.to], *free+float64(p.latency))
		}
		copy(e.ready[i], e.received)
	}
}

func (e *estimate) report(r *Result) { e.describeAllReduce(r, time.Duration(e.time), 1) }

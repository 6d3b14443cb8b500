package sim

import (
	"slices"
	"time"
)

// About ringMessages of a ring's messages are followed, and at least fewestRounds.
const ringMessages, fewestRounds = 1 << 25, 256

// A ringEstimate is the flow model's allreduce by rings. All their rounds are alike, so the links are shared
// out once. It follows the first rounds, in which each message leaves when the schedule's rules allow, and
// gives the rest the mean time of the later half of those. Its times are in nanoseconds.
type ringEstimate struct {
	*world
	// round has the messages of each of a round's steps.
	round [][]ringMessage
	// ready has, for each step of the next round, when each rank has received all that it waits for.
	ready [][]float64
	// received is when each rank had all so far. free is when each of its streams has sent all so far.
	received []float64
	free     [][]float64
	// Of all rounds, so many are to be followed, and so many have been.
	all, toFollow, followed int
	// halfway is when half of those had ended.
	halfway float64
}

// A ringMessage takes so long to leave, and then its latency. A rank has a stream for each peer.
type ringMessage struct {
	from, to, stream int32
	leaving, latency float32
}

func (w *world) newRingEstimate() *ringEstimate {
	t, ranks := w.cfg.timetable(), w.cfg.Hosts
	e := &ringEstimate{world: w, round: w.shareRound(t), received: make([]float64, ranks), all: t.stages * t.batches}
	e.toFollow = min(e.all, max(ringMessages/(ranks*t.Window), fewestRounds))
	for range t.Window {
		e.ready, e.free = append(e.ready, make([]float64, ranks)), append(e.free, make([]float64, ranks))
	}
	return e
}

// shareRound finds how long the messages of a round take.
func (w *world) shareRound(t *timetable) [][]ringMessage {
	hosts := w.placeRanks()
	steps, firsts := make([][]ringMessage, t.Window), make([]int, len(hosts))
	var streams []*stream
	var peers []int
	for from, host := range hosts {
		firsts[from], peers = len(streams), peers[:0]
		for i := range steps {
			step := t.Step(from, i)
			size := bytesOf(step.Send)
			if !slices.Contains(peers, step.To) {
				s := new(w.newStream(host, hosts[step.To], w.pairPort(from, step.To), size))
				s.weight, peers, streams = 0, append(peers, step.To), append(streams, s)
			}
			// A rank's messages to several peers end together, since a link that one leaves goes to the rest.
			own := slices.Index(peers, step.To)
			streams[firsts[from]+own].weight += float64(size)
			steps[i] = append(steps[i], ringMessage{from: int32(from), to: int32(step.To), stream: int32(own), leaving: float32(size)})
		}
	}
	w.model.(*fluid).share(streams)
	for _, step := range steps {
		for i := range step {
			m := &step[i]
			s := streams[firsts[m.from]+int(m.stream)]
			m.leaving, m.latency = m.leaving/float32(s.rate), float32(s.latency)
		}
	}
	return steps
}

// poll follows one round.
func (e *ringEstimate) poll() float64 {
	for i, step := range e.round {
		for _, m := range step {
			free := &e.free[m.stream][m.from]
			*free = max(*free, e.ready[i][m.from]) + float64(m.leaving)
			e.received[m.to] = max(e.received[m.to], *free+float64(m.latency))
		}
		copy(e.ready[i], e.received)
	}
	e.followed++
	if e.followed == e.toFollow/2 {
		e.halfway = slices.Max(e.received)
	}
	return float64(e.followed) / float64(e.toFollow)
}

func (e *ringEstimate) report(r *Result) {
	end := slices.Max(e.received)
	each := (end - e.halfway) / float64(e.followed-e.followed/2)
	e.describeAllReduce(r, time.Duration(end+each*float64(e.all-e.followed)), 1)
}

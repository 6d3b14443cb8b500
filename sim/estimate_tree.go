package sim

import (
	"fmt"
	"time"
)

// The ranks drift apart over the first batches, which therefore differ from the rest. So settledBatches
// are followed, unless they have over treeMessages, and never under fewestBatches.
const settledBatches, treeMessages, fewestBatches = 24, 1 << 25, 3

// A treeEstimate is the flow model's allreduce by a tree. It follows each message, since ranks that are ahead
// take links from those that are behind. Every batch of segments goes through the same stages, so it
// follows only the first batches, and gives the rest the mean time of the later half of those.
type treeEstimate struct {
	*world
	model *fluid
	ranks *ranks
	// all counts the schedule's batches. endedAt has the time at which the last rank left each that is followed.
	all     int
	endedAt []float64
}

func (w *world) newTreeEstimate() *treeEstimate {
	t := w.cfg.timetable()
	return w.followBatches(t, max(min(settledBatches, treeMessages/(t.stages*t.Window*w.cfg.Hosts)), fewestBatches))
}

func (w *world) followBatches(t *timetable, most int) *treeEstimate {
	e := &treeEstimate{world: w, model: w.model.(*fluid), all: t.batches, endedAt: make([]float64, min(t.batches, most))}
	steps := t.stages * t.Window
	t.Steps = steps * len(e.endedAt)
	e.ranks = w.connectRanks(e.model, t, w.placeRanks())
	e.ranks.onReceived = func(received int) {
		if received%steps == 0 {
			e.endedAt[received/steps-1] = e.model.now
		}
	}
	e.ranks.start()
	return e
}

func (e *treeEstimate) poll() float64 {
	for range max(len(e.ranks.all), 1<<12) {
		if len(e.model.sending)+len(e.model.flying) == 0 {
			return 1
		}
		e.model.step()
	}
	share, _ := e.ranks.progress()
	return share
}

func (e *treeEstimate) report(r *Result) {
	last := len(e.endedAt) - 1
	total := e.endedAt[last]
	if rest := e.all - len(e.endedAt); rest > 0 {
		// The last has none after it to get in its way, so it is left out of the mean.
		middle := (last - 1) / 2
		total += float64(rest) * (e.endedAt[last-1] - e.endedAt[middle]) / float64(last-1-middle)
		if len(e.endedAt) < settledBatches/2 {
			r.Warnings = append(r.Warnings, fmt.Sprintf("with so many ranks only %d of %d batches of segments were followed, and later ones may be slower; "+
				"a larger --segment makes fewer", len(e.endedAt), e.all))
		}
	}
	e.describeAllReduce(r, time.Duration(total), 1)
}

package sim

import "time"

// The ranks drift apart over the first batches, which therefore differ from the rest. So mostBatches are
// followed, unless they have over treeMessages, and always enough to have settlingStages.
const mostBatches, treeMessages, settlingStages = 24, 1 << 25, 160

// A treeEstimate is the flow model's allreduce by a tree. It follows each message, since ranks that are ahead
// take links from those that are behind. Every batch of segments goes through the same stages, so it
// follows only the first batches, and gives the rest the mean time of the later half of those.
type treeEstimate struct {
	*fluidTree
	// all counts the schedule's batches.
	all int
}

func (w *world) newTreeEstimate() *treeEstimate {
	t := w.cfg.timetable()
	return w.followBatches(t, min(max(treeMessages/(t.stages*t.Window*w.cfg.Hosts), fewestBatches(t.stages)), mostBatches))
}

func fewestBatches(stages int) int { return (settlingStages + stages - 1) / stages }

func (w *world) followBatches(t *timetable, most int) *treeEstimate {
	return &treeEstimate{w.newFluidTree(t, min(t.batches, most)), t.batches}
}

func (e *treeEstimate) poll() float64 {
	e.tick()
	return float64(e.received) / float64(e.steps*len(e.ranks))
}

func (e *treeEstimate) report(r *Result) {
	last := len(e.endedAt) - 1
	total := e.endedAt[last]
	if rest := e.all - len(e.endedAt); rest > 0 {
		// The last has none after it to get in its way, so it is left out of the mean.
		middle := (last - 1) / 2
		total += float64(rest) * (e.endedAt[last-1] - e.endedAt[middle]) / float64(last-1-middle)
	}
	e.w.describeAllReduce(r, time.Duration(total), 1)
}

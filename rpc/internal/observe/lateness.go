package observe

import (
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// A batch of answers is complete once it has lasted for batchTime and has batchAnswers.
const batchTime, batchAnswers = time.Second, 20

// Lateness keeps how late some answers have been: the sum of the last two batches, so that a change
// shows soon, and the worst of two generations, so that a stall still shows after it has ended.
type Lateness struct {
	current, previous batch
	last              time.Duration
	worst             [2]peak
}

type batch struct {
	began, sum time.Duration
	answers    uint64
}

type peak struct{ at, late time.Duration }

// Add counts an answer that has come at a time.
func (l *Lateness) Add(at, late time.Duration) {
	switch {
	case l.current.answers == 0 || at-l.last >= generation:
		l.previous, l.current = batch{}, batch{began: at}
	case at-l.current.began >= batchTime && l.current.answers >= batchAnswers:
		l.previous, l.current = l.current, batch{began: at}
	}
	l.current.answers++
	l.current.sum += late
	l.last = at
	if p := &l.worst[at/generation%2]; late >= p.late || p.at/generation != at/generation {
		*p = peak{at, late}
	}
}

// Recent leaves out what is older than the generation before the present one.
func (l *Lateness) Recent(present time.Duration) (r snapshot.Lateness) {
	kept := func(at time.Duration) bool { return at/generation >= present/generation-1 }
	if l.current.answers > 0 && kept(l.last) {
		r.Answers, r.Sum, r.Ago = l.previous.answers+l.current.answers, l.previous.sum+l.current.sum, present-l.last
	}
	for _, p := range l.worst {
		if kept(p.at) && p.late > r.Worst {
			r.Worst, r.WorstAgo = p.late, present-p.at
		}
	}
	return r
}

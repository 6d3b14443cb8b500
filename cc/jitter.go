package cc

import "time"

// fadeEvery keeps jitter in mind on a short path, where it may change only once in many rounds.
const fadeEvery = 4 * time.Millisecond

// jitter measures the delay that comes and goes by itself. A queue does one of those at a
// time: it grows slowly and falls at a cut, or grows fast in slow start and then stays.
type jitter struct {
	// most is the lesser of the two swings.
	most     time.Duration
	up, down swing
	fadedAt  Time
}

// A swing follows the largest fall of a value within two rounds, and fades.
type swing struct {
	most, fall       time.Duration
	crest, lastCrest time.Duration
}

func (j *jitter) add(rtt time.Duration) {
	j.down.add(rtt)
	j.up.add(longestDuration - rtt)
}

func (s *swing) add(value time.Duration) {
	s.crest = max(s.crest, value)
	s.fall = max(s.fall, max(s.crest, s.lastCrest)-value)
}

// endRound lets the estimate double and gain step, so that one stall of a host adds little.
func (j *jitter) endRound(now Time, step time.Duration) {
	var fade time.Duration
	if now.Sub(j.fadedAt) >= fadeEvery {
		fade, j.fadedAt = 1, now
	}
	for _, s := range [...]*swing{&j.up, &j.down} {
		*s = swing{most: max(s.most-fade*s.most/32, min(s.fall, 2*s.most+step)), lastCrest: s.crest}
	}
	j.most = min(j.up.most, j.down.most)
}

// restart is for a window that has shrunk, and taken its queue with it.
func (j *jitter) restart() { j.up.crest, j.up.lastCrest, j.down.crest, j.down.lastCrest = 0, 0, 0, 0 }

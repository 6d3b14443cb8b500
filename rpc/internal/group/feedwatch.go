package group

import (
	"errors"
	"fmt"
	"time"
)

// A feed moves at the pace of its slowest member, so it is given up as soon as it holds back a call
// that could do without one. Nobody is blamed for that. Under fan-out each member moves at its own
// pace, and the next feed is for those that keep up.
//
// The times here are parts of the group's patience, and are given for the default of 500 ms.
const (
	// A busy feed is looked at every 2.5 ms, and may hold such a call back for urgentTicks.
	ticksInPatience, urgentTicks = 200, 2
	// A member keeps up if it lags by less than 20 ms.
	lagsInPatience = 25
	// A feed's rate is taken over 100 ms of backlog.
	ratesInPatience = 5
)

var (
	errLags     = errors.New("it has fallen behind the others")
	errSlowFeed = errors.New("the feed has a backlog, and fan-out is to show whether one member's link is the cause")
	errNewcomer = errors.New("the feed is being made anew, to take in a member")
)

func (conn *connection) keepsUp() bool { return conn.lag() < conn.sender.cfg.Patience/lagsInPatience }

// holdOff keeps a member off feeds for a while.
func (conn *connection) holdOff(d time.Duration, cause error) {
	conn.member.unicastUntil = max(conn.member.unicastUntil, now()+d)
	if conn.member.connection == conn && !conn.draining() {
		conn.member.cause = cause
	}
}

// fit reports whether a member could join a feed now. One that lags must keep up for a patience first.
func (conn *connection) fit() bool {
	if !conn.keepsUp() {
		conn.holdOff(conn.sender.cfg.Patience, errLags)
	}
	return now() >= conn.member.unicastUntil
}

// A watch is what one look at a feed leaves for the next. It counts time in ticks, so that a pause
// of the sender's own is held against nobody.
type watch struct {
	*Sender
	tick time.Duration

	lookedAt           time.Duration
	written, delivered int64
	// stalled is how long nothing has been delivered, and blocked how long a member has filled the window.
	stalled, blocked time.Duration
	// moved is what has been delivered in backlogged, which is time when more was waiting.
	moved      int64
	backlogged time.Duration
	// Each member has been silent for so long, with this many calls answered.
	silent   []time.Duration
	answered []uint64
}

// watch returns when the feed has been given up. It reports whether that was for some trouble.
func (s *Sender) watch(f *feed) (trouble bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := watch{Sender: s, silent: make([]time.Duration, len(f.connections)), answered: make([]uint64, len(f.connections))}
	for _, conn := range f.connections {
		w.tick += conn.rtt
	}
	w.tick = max(w.tick, s.cfg.Patience/ticksInPatience)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ticked := false; s.feed == f; {
		outsiders := false
		for _, conn := range s.candidates() {
			outsiders = outsiders || !conn.shared
			if !conn.shared && conn.fit() {
				s.pace = 0
				s.dropFeed(errNewcomer)
				return false
			}
		}
		if ticked {
			w.look(f)
		}
		switch f.watched = f.busy(); {
		case f.watched:
			timer.Reset(w.tick)
		case outsiders:
			timer.Reset(s.cfg.Patience / ratesInPatience)
			fallthrough
		default:
			w.written = 0 // the time until the next look is no backlog's
		}
		s.mu.Unlock()
		var failure error
		ticked = false
		select {
		case <-timer.C:
			ticked = true
		case <-s.feedWake:
		case failure = <-f.source.Failed():
		}
		s.mu.Lock()
		if failure != nil {
			s.dropFeed(failure)
		}
	}
	return true
}

// look gives the feed up if it holds calls back.
func (w *watch) look(f *feed) {
	written, delivered := f.source.Progress()
	waited := delivered < w.written
	w.stalled = extend(w.stalled, w.tick, waited && delivered == w.delivered)
	if waited {
		w.moved, w.backlogged = w.moved+delivered-w.delivered, w.backlogged+now()-w.lookedAt
	}
	w.lookedAt, w.written, w.delivered = now(), written, delivered

	able, free, blocker := 0, 0, (*connection)(nil)
	for conn := range w.connections {
		if conn.shared || conn.keepsUp() {
			able++
		}
		if conn.backlog() < feedWindow/2 {
			free++
		} else if conn.shared && conn.blocksFeed() {
			blocker = conn
		}
	}
	urgent := f.urgent != nil && !f.urgent.settled() && f.urgent.quorum < able
	w.blocked = extend(w.blocked, w.tick, urgent && f.urgent.number >= f.next && blocker != nil && f.urgent.quorum <= free)

	switch silent := w.findSilent(f); {
	case w.blocked >= urgentTicks*w.tick:
		w.expel(blocker, errors.New("it held the others back"))
	case w.stalled >= w.cfg.Patience || w.stalled >= urgentTicks*w.tick && urgent:
		w.dropFeed(fmt.Errorf("the feed delivered nothing for %v", w.stalled))
	case silent != nil:
		w.expel(silent, fmt.Errorf("it answered nothing for %v", w.cfg.Patience))
	case urgent && w.backlogged >= w.cfg.Patience/ratesInPatience:
		w.judgeRate()
	}
}

func extend(spell, tick time.Duration, goesOn bool) time.Duration {
	if goesOn {
		return spell + tick
	}
	return 0
}

// findSilent returns a member that has long left a call of the feed unanswered. Its handler may be
// stuck, or the member before it in a chain may claim to have passed on what it has not.
func (w *watch) findSilent(f *feed) (found *connection) {
	for i, conn := range f.connections {
		owes := conn.answered+1 < f.next && w.call(conn.answered+1).feed == f.id
		w.silent[i], w.answered[i] = extend(w.silent[i], w.tick, owes && conn.answered == w.answered[i]), conn.answered
		// A call gets a microsecond for each byte to arrive.
		if owes && w.silent[i] > w.cfg.Patience+time.Duration(w.call(conn.answered+1).body)*time.Microsecond {
			found = conn
		}
	}
	return found
}

// judgeRate gives a backlogged feed up once, and again whenever its rate has halved. Its members all
// hear it at the pace of the slowest link, so only fan-out shows whether that is the sender's.
func (w *watch) judgeRate() {
	rate := float64(w.moved) / w.backlogged.Seconds()
	w.moved, w.backlogged = 0, 0
	if w.pace == 0 || rate < w.pace/2 {
		w.pace = rate
		w.dropFeed(errSlowFeed)
	} else {
		w.pace = max(w.pace, rate)
	}
}

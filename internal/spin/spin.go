// Package spin is for goroutines that poll while they wait. A [Core] says when one should yield.
// A [Loop] polls several engines, as a rank of a collective operation must: its links may be of
// several transports, dialled and accepted.
package spin

import (
	"cmp"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
)

// An Engine moves the traffic of some links, and is polled by whoever holds its token.
// Values are comparable.
type Engine interface {
	// Enter and Exit bracket a time in which the caller needs the engine polled by someone.
	Enter()
	Exit()
	// Take takes the token, or else asks its holder to let go.
	Take() bool
	// Turn sends and receives once, and reports whether there was traffic.
	Turn() bool
	// Release lets go of the token. With parking, the engine is watched from then on;
	// otherwise only after a millisecond, since the caller is likely to be back.
	Release(parking bool)
}

// A Link has an engine. After the call, the engine expects nothing on it unasked.
type Link interface{ Engine() Engine }

const (
	// maxSpin is longer than a caller's, since ranks drift apart and each that parks delays all.
	maxSpin = time.Millisecond
	// Most pauses end within briefTurns, and are not worth reading the clock for.
	briefTurns = 8
	// These are the Policy of a rank, whose peer may well keep the core for long.
	yieldAfter = 10 * time.Microsecond
	slowYield  = 2 * time.Microsecond
	// Other goroutines get to run every shareEvery. That wakes a thread if a P is idle, so it is
	// done more often only if they may be ranks.
	shareEvery = 2 * time.Millisecond
)

// loops counts the open ones of this process, and waiting those between Begin and End.
var loops, waiting atomic.Int32

// A Loop polls a set of engines. It belongs to one goroutine at a time.
type Loop struct {
	engines  []polled
	core     Core
	sharedAt time.Duration
}

type polled struct {
	Engine
	held bool
}

// New returns a loop without engines.
func New() *Loop {
	loops.Add(1)
	return &Loop{core: NewCore(Policy{After: yieldAfter, Slow: slowYield})}
}

// Close is called once, from any goroutine.
func (*Loop) Close() { loops.Add(-1) }

// Add adds an engine, unless it is there. It is not called between Begin and End.
func (l *Loop) Add(e Engine) {
	if !slices.Contains(l.engines, polled{Engine: e}) {
		l.engines = append(l.engines, polled{Engine: e})
	}
}

// Begin takes the tokens that are free, so that waking a link wakes no other goroutine.
func (l *Loop) Begin() {
	waiting.Add(1)
	for i := range l.engines {
		e := &l.engines[i]
		e.Enter()
		e.held = e.Take()
	}
}

// End undoes Begin.
func (l *Loop) End() {
	l.release(false)
	for _, e := range l.engines {
		e.Exit()
	}
	waiting.Add(-1)
}

func (l *Loop) release(parking bool) {
	for i := range l.engines {
		if e := &l.engines[i]; e.held {
			e.held = false
			e.Release(parking)
		}
	}
}

// Until polls until done is set. It returns false if cancel is closed or the traffic has paused.
// Others then poll, and the caller should park.
func (l *Loop) Until(done *atomic.Bool, cancel <-chan struct{}) bool {
	// idle counts the turns of a pause, and pausedAt is 0 until the clock has been read in it.
	idle, pausedAt := 0, time.Duration(0)
	for !done.Load() {
		active, all := l.turn()
		if done.Load() {
			break
		}
		stop := false
		idle++
		switch {
		case active:
			idle, pausedAt = 0, 0
		case idle > briefTurns || l.core.contended || !all:
			now := Now()
			pausedAt = cmp.Or(pausedAt, now)
			stop = !l.pause(now, now-pausedAt, all)
		}
		if stop || channel.Closed(cancel) {
			l.release(true)
			return false
		}
	}
	return true
}

func (l *Loop) turn() (active, all bool) {
	all = true
	for i := range l.engines {
		e := &l.engines[i]
		e.held = e.held || e.Take()
		active = e.held && e.Turn() || active
		all = all && e.held
	}
	return active, all
}

// pause follows a turn without traffic, and reports whether another is worth it.
func (l *Loop) pause(now, paused time.Duration, all bool) bool {
	others := waiting.Load() - 1
	if paused > maxSpin || len(l.engines) == 0 || l.core.Rationed || others > 0 && int(others) >= runtime.GOMAXPROCS(0) {
		return false
	}
	if l.core.Due(paused) {
		l.core.Yield(now)
	}
	if !all || now-l.sharedAt > shareEvery || paused > yieldAfter && loops.Load() > 1 {
		l.sharedAt = now
		runtime.Gosched()
	}
	return true
}

package shm

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
)

const (
	// A link that has been quiet for quietAfter is parked, so that a turn's cost does not grow
	// with the idle ones.
	quietAfter = 200 * time.Microsecond
	// The sockets are looked at this often while a link is parked, and rarely if they can only
	// show a peer's end.
	askOften, askRarely = 4 * time.Microsecond, time.Millisecond
)

// An engine moves the traffic of a set of links.
type engine struct {
	set   *poll.Set
	links map[int]*link
	ready []int
	// polled has the links whose rings are looked at in each turn, and woken those with
	// something to send.
	polled, woken, writing []*link
	now, askedAt           cc.Time
	// parking says that the polled links have been parked, and get a last look.
	parking bool
}

func newEngine() (*engine, error) {
	set, err := poll.NewSet()
	if err != nil {
		return nil, err
	}
	return &engine{set: set, links: make(map[int]*link)}, nil
}

func (e *engine) add(l *link) {
	e.links[l.socket] = l
	e.poll(l)
	if err := e.set.Add(l.socket); err != nil {
		l.Fail(err)
	}
}

func (e *engine) remove(l *link) {
	_ = e.set.Remove(l.socket) // it fails if Add did
	delete(e.links, l.socket)
}

func (e *engine) poll(l *link) {
	l.readAt = e.now
	if !l.polled {
		l.polled, e.polled = true, append(e.polled, l)
	}
}

func (e *engine) Receive(now cc.Time) (active bool) {
	e.now = now
	if since := now.Sub(e.askedAt); !e.parking && (since > askRarely || len(e.polled) == 0 || since > askOften && len(e.polled) < len(e.links)) {
		active = e.ask()
	}
	kept := 0
	for _, l := range e.polled {
		quiet := e.parking || now.Sub(l.readAt) > quietAfter && len(e.links) > 1
		if quiet && !l.failed {
			l.park()
		}
		busy := !l.failed && e.look(l)
		active = active || busy
		l.polled = !l.failed && (busy || !quiet)
		if l.polled {
			e.polled[kept] = l
			kept++
		}
		if busy && quiet {
			take(l.in.parked)
		}
	}
	clear(e.polled[kept:])
	e.polled, e.parking = e.polled[:kept], false
	return active
}

// ask finds the links whose peers have rung or ended.
func (e *engine) ask() bool {
	e.askedAt, e.ready = e.now, e.set.Ready(e.ready[:0])
	for _, socket := range e.ready {
		if l := e.links[socket]; l != nil {
			l.answer()
		}
	}
	return len(e.ready) > 0
}

func (e *engine) look(l *link) (busy bool) {
	if l.loans.Len() > 0 && l.collectLoans() || l.hasRoomAgain() {
		busy = true
		l.Wake()
	}
	if l.in.hasEntry() && l.read() || busy {
		l.readAt = e.now
		return true
	}
	return false
}

func (e *engine) Flush(now cc.Time) {
	e.now, e.woken, e.writing = now, e.writing[:0], e.woken
	for i, l := range e.writing {
		e.writing[i], l.woken = nil, false
		if l.failed {
			continue
		}
		if l.write() {
			l.Wake()
		}
		if !l.polled { // an answer is likely
			take(l.in.parked)
			e.poll(l)
		}
	}
}

func (e *engine) Deadline() cc.Time {
	if len(e.woken) > 0 {
		return 0
	}
	return cc.Never
}

func (e *engine) Arm() []poll.Interest {
	e.parking = true
	return e.set.Interests()
}

func (e *engine) Close() error { return e.set.Close() }

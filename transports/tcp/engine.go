package tcp

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
)

// An engine moves the traffic of a set of TCP connections.
type engine struct {
	set   *poll.Set
	links map[int]*link
	// only is the link if there is just one. Reading it saves asking the set.
	only   *link
	timers wheel.Wheel
	ready  []int
	// buffer is shared by all reads, so that an idle connection holds none.
	buffer []byte
	io     vectors
}

func newEngine() (*engine, error) {
	set, err := poll.NewSet()
	if err != nil {
		return nil, err
	}
	return &engine{set: set, links: make(map[int]*link), buffer: make([]byte, readSize)}, nil
}

func (e *engine) add(l *link) {
	e.links[l.fd] = l
	e.findOnly()
	if err := e.set.Add(l.fd); err != nil {
		l.Fail(err)
	}
}

func (e *engine) remove(l *link) {
	_ = e.set.Remove(l.fd) // it fails if Add did
	delete(e.links, l.fd)
	e.findOnly()
}

func (e *engine) findOnly() {
	e.only = nil
	if len(e.links) == 1 {
		for _, l := range e.links {
			e.only = l
		}
	}
}

func (e *engine) Receive(cc.Time) (active bool) {
	if e.only != nil && !e.only.blocked {
		return e.only.read()
	}
	e.ready = e.set.Ready(e.ready[:0])
	for _, fd := range e.ready {
		if l := e.links[fd]; l != nil {
			if l.blocked {
				l.Wake()
			}
			active = l.read() || active
		}
	}
	return active
}

func (e *engine) Flush(now cc.Time)    { e.timers.Run(now) }
func (e *engine) Deadline() cc.Time    { return e.timers.Deadline() }
func (e *engine) Arm() []poll.Interest { return e.set.Interests() }

func (e *engine) Close() error {
	return e.set.Close()
}

package tcp

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/poll"
	"github.com/verbatim-rpc/verbatim/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// An endpoint is the engine of a set of TCP connections.
type endpoint struct {
	set   *poll.Set
	links map[int]*link
	// only is the link if there is just one. Reading it saves asking the set.
	only   *link
	timers wheel.Wheel
	ready  []int
	// buffer is shared by all reads, so that an idle connection holds none.
	buffer *mem.Buffer
}

func newEndpoint() (*endpoint, error) {
	set, err := poll.NewSet()
	if err != nil {
		return nil, err
	}
	return &endpoint{set: set, links: make(map[int]*link), buffer: mem.Get(readSize)}, nil
}

func (e *endpoint) add(l *link) {
	e.links[l.fd] = l
	e.findOnly()
	if err := e.set.Add(l.fd); err != nil {
		l.Fail(err)
	}
}

func (e *endpoint) remove(l *link) {
	_ = e.set.Remove(l.fd) // it fails if Add did
	delete(e.links, l.fd)
	e.findOnly()
}

func (e *endpoint) findOnly() {
	e.only = nil
	if len(e.links) == 1 {
		for _, l := range e.links {
			e.only = l
		}
	}
}

func (e *endpoint) Receive(cc.Time) (active bool) {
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

func (e *endpoint) Flush(now cc.Time)    { e.timers.Run(now) }
func (e *endpoint) Deadline() cc.Time    { return e.timers.Deadline() }
func (e *endpoint) Arm() []poll.Interest { return e.set.Interests() }

func (e *endpoint) Close() error {
	e.buffer.Release()
	return e.set.Close()
}

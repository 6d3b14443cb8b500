package driver

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
)

// An event is a call of a handler. Engines produce them under the driver's
// lock, and the token's holder dispatches them outside it.
type event struct {
	conn    *Conn
	kind    eventKind
	message transports.Message
}

type eventKind uint8

const (
	eventMessage eventKind = iota
	eventReset
	// The kinds above concern one stream.
	eventDrain
	eventClose
)

// dispatch hands out the next event.
func (d *Driver) dispatch() (job transports.Job) {
	e := &d.events[d.next]
	d.next++
	switch c := e.conn; e.kind {
	case eventMessage:
		job = c.handler.OnMessage(&e.message)
	case eventReset:
		c.handler.OnReset(e.message.Stream)
	case eventDrain:
		c.handler.OnDrain()
	case eventClose:
		c.handler.OnClose(c.cause)
		if c.serving {
			d.serving.Add(-1)
		}
		go func() {
			c.last.Store(new(c.Stats().Stats))
			c.release()
			close(c.finished)
		}()
	}
	*e = event{}
	return job
}

// host is a Conn as its Mux sees it.
type host Conn

func (h *host) emit(kind eventKind) *event {
	queue := &h.driver.produced
	if h.handler == nil {
		queue = &h.early
	}
	// Beyond their lengths the queues hold only zeros.
	n := len(*queue)
	*queue = slices.Grow(*queue, 1)[:n+1]
	e := &(*queue)[n]
	e.conn, e.kind = (*Conn)(h), kind
	return e
}

func (h *host) Deliver(m *transports.Message)    { h.emit(eventMessage).message = *m }
func (h *host) PeerReset(id transports.StreamID) { h.emit(eventReset).message.Stream = id }
func (h *host) PeerDraining()                    { h.emit(eventDrain) }
func (h *host) Probed()                          { close(h.probed) }
func (h *host) Poke()                            { (*Conn)(h).handOver(op{conn: (*Conn)(h), kind: opResume}) }

func (h *host) Closed(cause error) {
	h.cause = cause
	close(h.ended)
	h.emit(eventClose)
}

// discard is the handler of a connection that is closed before it is started.
type discard struct{}

func (discard) OnMessage(m *transports.Message) transports.Job {
	m.Buffer.Release()
	return nil
}
func (discard) OnReset(transports.StreamID) {}
func (discard) OnDrain()                    {}
func (discard) OnClose(error)               {}

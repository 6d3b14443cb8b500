package seal

import (
	"fmt"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
)

// openAside is the size from which a body is opened on a goroutine of its own,
// rather than keep the polling one from other streams.
const openAside = 256 << 10

// receiver is the receiving half of a conn.
type receiver struct {
	// calling is held during each call of the handler, and guards the rest. It is
	// taken before conn.mu.
	calling  sync.Mutex
	handler  transports.Handler
	arrived  arrival
	backlogs idmap.Map[transports.StreamID, backlog]
}

// An arrival is a message whose head has been opened, or a reset.
type arrival struct {
	transports.Message
	sealer
	displaced []byte
	reset     bool
}

// A backlog is a large message and what came after it on its stream. It is the job
// that opens and delivers them. The stream's window bounds it.
type backlog struct {
	conn    *conn
	queue   ring.Queue[arrival]
	current arrival
	// final says that the peer has ended the stream, and unwanted that this end did so first.
	final, unwanted bool
}

func (b *backlog) push(a arrival) {
	b.queue.Push(a)
	b.final = b.final || a.reset || a.Flags&transports.Close != 0
}

var backlogs = sync.Pool{New: func() any { return new(backlog) }}

// events is a conn as the connection below sees it.
type events conn

func (e *events) OnMessage(m *transports.Message) transports.Job {
	c := (*conn)(e)
	c.calling.Lock()
	defer c.calling.Unlock()
	a := &c.arrived
	defer func() { a.Message, a.displaced = transports.Message{}, nil }()
	if a.Message = *m; !c.admit(a) {
		c.drop(a)
		return nil
	}
	if b := c.backlogs.Get(a.Stream); b != nil {
		b.push(*a)
		return nil
	}
	if len(a.Body) < openAside {
		c.unseal(a)
		return c.deliver(a)
	}
	b := backlogs.Get().(*backlog)
	b.conn, b.current, b.final, b.unwanted = c, *a, a.Flags&transports.Close != 0, false
	c.backlogs.Put(a.Stream, b)
	c.unfinished.Add(1)
	return b
}

// admit opens a message's head, and reports whether it is the next of a stream
// that is listened to.
func (c *conn) admit(a *arrival) (wanted bool) {
	if c.broken.Load() != nil {
		return false
	}
	var ok bool
	if a.displaced, ok = a.openHead(&c.hearing, &a.Message); !ok || a.oversize > transports.LargestMaxMessage {
		c.fail(a.Stream, "was altered or forged")
		return false
	}
	// A peer leaves out what is too large, unless it misbehaves.
	if size := max(int(a.oversize), len(a.Body)); size > c.cfg.Limits.MaxMessage || a.oversize > 0 {
		a.Buffer.Release()
		a.Oversize, a.Header, a.Body, a.Buffer, a.displaced = size, nil, nil, nil, nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.streams.Get(a.Stream)
	switch {
	case a.Flags&transports.Open != 0:
		if !c.cfg.Accepting || s != nil || !c.seen.admit(a.position) {
			c.fail(a.Stream, "was replayed")
			return false
		}
		s = c.open(a.Stream)
	case s == nil:
		return false // this end has ended the stream
	case a.position != s.received:
		c.fail(a.Stream, "was replayed, or came out of order")
		return false
	default:
		s.received++
	}
	wanted, s.deaf = !s.deaf, s.deaf || a.Oversize > 0
	if a.Flags&transports.Close != 0 {
		c.forget(a.Stream)
	}
	return wanted
}

func (c *conn) unseal(a *arrival) {
	if c.broken.Load() == nil && !a.openBody(a.Body, a.displaced) {
		c.fail(a.Stream, "was altered or forged")
	}
}

// deliver is called under calling, after unseal.
func (c *conn) deliver(a *arrival) transports.Job {
	switch {
	case a.reset:
		c.handler.OnReset(a.Stream)
	case c.broken.Load() != nil:
		c.drop(a)
	default:
		return c.handler.OnMessage(&a.Message)
	}
	return nil
}

func (c *conn) drop(a *arrival) {
	a.Buffer.Release()
	c.Release(a.Receipt)
}

// fail ends the connection. As in TLS, a forger gets one try.
func (c *conn) fail(id transports.StreamID, how string) {
	err := fmt.Errorf("%w: one on stream %d %s; look for tampering or a faulty device on the path", transports.ErrTampered, id, how)
	if c.broken.CompareAndSwap(nil, &err) {
		go c.Conn.Close()
	}
}

func (*backlog) Habit() *transports.Habit { return nil }

// Run goes on to run the last message's own job, which saves waking another thread.
func (b *backlog) Run() {
	c, id := b.conn, b.current.Stream
	var job transports.Job
	for more := true; more; {
		if job != nil {
			go job.Run()
		}
		c.unseal(&b.current)
		c.calling.Lock()
		job = b.deliver()
		if more = b.queue.Len() > 0; more {
			b.current = b.queue.Pop()
		} else {
			c.backlogs.Take(id)
		}
		c.calling.Unlock()
	}
	b.conn, b.current = nil, arrival{}
	backlogs.Put(b)
	c.unfinished.Done()
	if job != nil {
		job.Run()
	}
}

// deliver is called under calling. What was being opened when this end ended its stream
// is dropped, or it could reach the handler any time later.
func (b *backlog) deliver() transports.Job {
	c := b.conn
	c.mu.Lock()
	b.unwanted = b.unwanted || !b.final && c.streams.Get(b.current.Stream) == nil
	c.mu.Unlock()
	if b.unwanted && !b.current.reset {
		c.drop(&b.current)
		return nil
	}
	return c.deliver(&b.current)
}

func (e *events) OnReset(id transports.StreamID) {
	c := (*conn)(e)
	c.calling.Lock()
	defer c.calling.Unlock()
	c.mu.Lock()
	c.forget(id)
	c.mu.Unlock()
	if b := c.backlogs.Get(id); b != nil {
		b.push(arrival{Message: transports.Message{Stream: id}, reset: true})
	} else {
		c.handler.OnReset(id)
	}
}

func (e *events) OnDrain() {
	e.calling.Lock()
	defer e.calling.Unlock()
	e.handler.OnDrain()
}

func (e *events) OnClose(cause error) {
	c := (*conn)(e)
	c.mu.Lock()
	c.ended = c.blame(cause)
	c.mu.Unlock()
	go func() {
		c.unfinished.Wait()
		c.handler.OnClose(c.blame(cause))
		close(c.done)
	}()
}

// blame returns the real cause of an end that the connection below gives as cause.
func (c *conn) blame(cause error) error {
	if broken := c.broken.Load(); broken != nil {
		return *broken
	}
	return cause
}

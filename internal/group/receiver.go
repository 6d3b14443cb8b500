package group

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
)

// maxNotes bounds the notes that a member has yet to act on, or to get rid of.
const maxNotes = 64

var errUnaryOnly = errors.New("a group call has one reply")

// A Host describes the server that a receiver delivers to. The receiver's handler
// gives it, with a method GroupHost.
type Host struct {
	// Server is the same for all connections of one server, and is kept after they end.
	Server any
	// MaxCalls is how many calls it takes before it has released any.
	MaxCalls int
	// Outcome reads the header of a reply.
	Outcome func(header []byte) Outcome
}

// A receiver is the accepting end of a connection. To its handler, each call is a stream
// with one message, whose job must have run before the next is delivered.
type receiver struct {
	// Conn is the connection.
	oldConn
	options transports.Options
	devices *rdma.Devices

	// turn makes the calls of handler one at a time.
	turn    sync.Mutex
	handler oldHandler
	host    Host

	notes chan note
	// stopping is closed when the connection has ended, and left when no feed is left.
	stopping, left chan struct{}
	// join is the hello of the notes' stream, and is set before joined is closed. hello is
	// that of the calls' stream, and is set before greeted is closed.
	join, hello     note
	joined, greeted chan struct{}

	// mu is never held while anything else is called.
	mu sync.Mutex
	// next is the number of the first call that has not arrived, or 0 before hello.
	next  uint64
	queue ring.Queue[arrival]
	// held has the calls that the handler has not released.
	held map[uint64]arrival
	// progress is valid once the last epoch is over. refused is the number of a call that
	// the handler refused, after which none starts until the sender has it skipped.
	progress progress
	refused  uint64
	// charged is the cost of the calls that feeds have brought.
	charged int64
	// running says that a goroutine is emptying the queue, or that none may yet.
	running bool
	workers sync.WaitGroup
	ended   bool
	cause   error
}

// Member makes the accepting end of a connection into a connection that delivers a
// group's calls. Package auto calls it. Devices may be nil.
func Member(connection oldConn, options transports.Options, devices *rdma.Devices) oldConn {
	return &receiver{
		oldConn: connection, options: options, devices: devices, held: make(map[uint64]arrival), running: true,
		notes: make(chan note, maxNotes), stopping: make(chan struct{}), left: make(chan struct{}),
		joined: make(chan struct{}), greeted: make(chan struct{}),
	}
}

func (m *receiver) Start(h oldHandler) {
	m.handler, m.host = h, Host{MaxCalls: math.MaxInt}
	if h, ok := h.(interface{ GroupHost() Host }); ok {
		m.host = h.GroupHost()
	}
	go m.attend()
	m.oldConn.Start((*receiverEvents)(m))
}

func (m *receiver) Info() transports.Info {
	info := m.oldConn.Info()
	select {
	case <-m.greeted:
		info.Group = &transports.Membership{Sender: m.hello.Sender, Epoch: m.hello.Epoch, First: cmp.Or(m.hello.Since, m.hello.First)}
	default:
	}
	return info
}

// Send takes a reply. Its body goes from where it lies, and so cannot be detached;
// the only message of a unary call's handler never is.
func (m *receiver) Send(reply *oldOutgoing) {
	if reply.Flags&oldClose == 0 {
		reply.Notify.Sent(errUnaryOnly)
		return
	}
	if m.keepsPosition() {
		m.record(uint64(reply.Stream), m.host.Outcome(reply.Header))
	}
	if len(reply.Header) > MaxHeader {
		m.fail(fmt.Errorf("the metadata of a reply exceeds %d bytes", MaxHeader))
		reply.Notify.Sent(transports.ErrClosed)
		return
	}
	header := le.AppendUint64(make([]byte, 0, numberSize+len(reply.Header)), uint64(reply.Stream))
	m.oldConn.Send(&oldOutgoing{Stream: callStream, Header: append(header, reply.Header...), Body: reply.Body, Notify: reply.Notify})
}

func (m *receiver) Detach(*oldOutgoing) {}
func (m *receiver) Reset(oldStreamID)   {}

func (m *receiver) Wait(_ oldStreamID, ready, cancel <-chan struct{}) bool {
	select {
	case <-ready:
		return true
	case <-cancel:
		return false
	}
}

func (m *receiver) Release(r oldReceipt) {
	m.mu.Lock()
	a := m.held[uint64(r.Stream)]
	delete(m.held, a.number)
	m.resume()
	m.mu.Unlock()
	m.settle(a)
}

func (m *receiver) Close() error {
	err := m.oldConn.Close()
	if m.handler != nil {
		<-m.left
	}
	return err
}

// fail ends the connection, from any goroutine.
func (m *receiver) fail(cause error) {
	m.mu.Lock()
	first := m.cause == nil
	m.cause = cmp.Or(m.cause, cause)
	m.mu.Unlock()
	if first {
		go m.oldConn.Close()
	}
}

// admit charges a call that a feed has begun to bring. A feed cannot be pushed
// back, so it fails if there is no room, and the connection takes over.
func (m *receiver) admit(p prefix) error {
	if limit := cmp.Or(oldOptions.Limits.MaxMessage, (256<<20)); p.number != 0 && p.body > limit || p.number == 0 && p.body > probeSize {
		return violation("it sent a call of %d bytes", p.body)
	}
	if !oldOptions.Budget.TryTake(p.cost()) {
		return errors.New("the server's rpc.MaxMemory is used up")
	}
	m.mu.Lock()
	// A reply can reach the sender before its request is released here.
	over := m.charged >= 2*feedWindow && len(m.held)+m.queue.Len() > 1
	m.charged += p.cost()
	m.mu.Unlock()
	if over {
		m.settle(arrival{cost: p.cost()})
		return violation("it sent more than its window")
	}
	return nil
}

// settle gives back what a call was charged, and leaves its memory alone.
func (m *receiver) settle(a arrival) {
	if a.cost > 0 {
		m.mu.Lock()
		m.charged -= a.cost
		m.mu.Unlock()
		oldOptions.Budget.Return(a.cost)
	} else if a.receipt != (oldReceipt{}) {
		m.oldConn.Release(a.receipt)
	}
}

func (m *receiver) drop(a arrival) {
	a.buffer.Release()
	m.settle(a)
}

// accept queues a call if it is the next. The sender sends none early, and sends
// some twice when it gives up a feed.
func (m *receiver) accept(a arrival) error {
	m.mu.Lock()
	next := m.next
	wanted := a.number == next && next > 0 && !m.ended
	if wanted {
		m.next++
		m.queue.Push(a)
		m.resume()
	}
	m.mu.Unlock()
	if !wanted {
		if m.drop(a); a.number > next {
			return violation("call %d came before call %d", a.number, next)
		}
	}
	return nil
}

// due reports, under mu, whether a call can be delivered. One that the handler refused
// for its limit would be a gap.
func (m *receiver) due() bool {
	return m.queue.Len() > 0 && m.refused == 0 && len(m.held) < m.host.MaxCalls
}

// resume has the queue emptied, under mu.
func (m *receiver) resume() {
	if !m.running && m.due() {
		m.running = true
		m.workers.Go(m.work)
	}
}

func (m *receiver) work() {
	// A handler may end its goroutine.
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.running = false
		m.resume()
	}()
	for {
		job, ok := m.deliver()
		if !ok {
			return
		}
		if job != nil {
			job.Run()
		}
	}
}

// deliver hands the oldest call to the handler, if one is due.
func (m *receiver) deliver() (transports.Job, bool) {
	m.turn.Lock()
	defer m.turn.Unlock()
	m.mu.Lock()
	if !m.due() {
		m.mu.Unlock()
		return nil, false
	}
	a := m.queue.Pop()
	m.held[a.number] = arrival{number: a.number, receipt: a.receipt, cost: a.cost}
	m.mu.Unlock()
	id := oldStreamID(a.number)
	return m.handler.OnMessage(&oldMessage{
		Stream: id, Flags: oldOpen, Header: a.header, Body: a.body, Buffer: a.buffer, Receipt: oldReceipt{Stream: id, Window: 1},
	}), true
}

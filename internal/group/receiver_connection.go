package group

import (
	"cmp"
	"errors"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
)

// receiverEvents is a receiver as its connection sees it.
type receiverEvents receiver

func (e *receiverEvents) OnMessage(msg *transports.Message) transports.Job {
	m := (*receiver)(e)
	if err := m.receive(msg); err != nil {
		m.fail(err)
	}
	return nil
}

func (m *receiver) receive(msg *transports.Message) error {
	greeted := m.hello.Kind != ""
	if greeted && msg.Stream == callStream && msg.Oversize == 0 && len(msg.Header) >= prefixSize {
		return m.accept(arrival{
			number: parsePrefix(msg.Header).number, header: msg.Header[prefixSize:], body: msg.Body, buffer: msg.Buffer, receipt: msg.Receipt,
		})
	}
	defer discard(m.Conn, msg)
	n, err := parseNote(msg)
	switch {
	case err != nil:
		return err
	case msg.Stream == callStream && n.Kind == noteHello && !greeted && n.First > 0:
		m.hello = n
		m.mu.Lock()
		m.next = n.First
		m.mu.Unlock()
		close(m.greeted)
		return nil
	}
	select {
	case m.notes <- n:
		return nil
	default:
		return violation("it sends notes without end")
	}
}

func (e *receiverEvents) OnReset(transports.StreamID) {
	(*receiver)(e).fail(violation("it reset a stream"))
}

func (e *receiverEvents) OnDrain() {}

// OnClose drops the calls that have not started. Those that have are a prefix.
func (e *receiverEvents) OnClose(cause error) {
	m := (*receiver)(e)
	m.turn.Lock()
	defer m.turn.Unlock()
	m.mu.Lock()
	queue := m.queue
	m.queue, m.ended, m.cause = ring.Queue[arrival]{}, true, cmp.Or(m.cause, cause)
	cause = m.cause
	m.mu.Unlock()
	for queue.Len() > 0 {
		m.drop(queue.Pop())
	}
	close(m.stopping)
	m.handler.OnClose(cause)
}

// seats has the latest connection of each sender to each server in this process, so that
// the calls of one epoch do not run beside those of the next.
var members = struct {
	sync.Mutex
	taken map[seatKey]*occupancy
}{taken: make(map[seatKey]*occupancy)}

type seatKey struct {
	sender uint64
	server any
}

type occupancy struct {
	receiver *receiver
	// vacated is closed when its calls, and those of all before it, have returned.
	vacated chan struct{}
}

var errSuperseded = errors.New("the sender has connected again")

// takeSeat ends the connection of any earlier epoch, and lets this one's calls start when
// those have returned. Call leave when the connection has ended.
func (m *receiver) takeSeat() (leave func()) {
	key, own := seatKey{m.hello.Sender, cmp.Or[any](m.server, m.hello.Member)}, &occupancy{m, make(chan struct{})}
	members.Lock()
	defer members.Unlock()
	before := members.taken[key]
	switch {
	case before == nil:
	case before.receiver.hello.Member != m.hello.Member:
		// The sender ends the connection, since closing it here would lose the reason.
		sendNote(m.Conn, note{Kind: noteRefused, Error: "its server is in the group under another name, and would count twice toward a quorum"}, nil)
		return func() {}
	case before.receiver.hello.Epoch >= m.hello.Epoch:
		m.fail(errSuperseded)
		return func() {}
	}
	members.taken[key] = own
	m.workers.Go(func() {
		if before != nil {
			before.receiver.fail(errSuperseded)
			<-before.vacated
		}
		m.work()
	})
	return func() {
		m.workers.Wait()
		close(own.vacated)
		members.Lock()
		defer members.Unlock()
		if members.taken[key] == own {
			delete(members.taken, key)
		}
	}
}

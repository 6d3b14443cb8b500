package group

import (
	"cmp"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
)

// receiverEvents is a receiver as its connection sees it.
type receiverEvents receiver

func (e *receiverEvents) OnMessage(msg *oldMessage) transports.Job {
	m := (*receiver)(e)
	if err := m.receive(msg); err != nil {
		m.fail(err)
	}
	return nil
}

func (m *receiver) receive(msg *oldMessage) error {
	greeted := m.hello.Kind != ""
	if greeted && msg.Stream == callStream && msg.Oversize == 0 && len(msg.Header) >= prefixSize {
		return m.accept(arrival{
			number: parsePrefix(msg.Header).number, header: msg.Header[prefixSize:], body: msg.Body, buffer: msg.Buffer, receipt: msg.Receipt,
		})
	}
	defer discard(m.oldConn, msg)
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
	case msg.Stream == noteStream && n.Kind == noteHello && m.join.Kind == "":
		m.join = n
		close(m.joined)
		return nil
	}
	select {
	case m.notes <- n:
		return nil
	default:
		return violation("it sends notes without end")
	}
}

func (e *receiverEvents) OnReset(oldStreamID) {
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

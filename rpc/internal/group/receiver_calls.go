package group

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// serveCalls is the handler of the stream of calls.
func (m *Receiver) serveCalls() {
	m.skipOpening(&m.calls)
	select {
	case <-m.started:
	case <-m.stopping:
	}
	m.mu.Lock()
	ended := m.cause != nil
	if !ended {
		m.working.Add(1)
	}
	m.mu.Unlock()
	if ended {
		m.finish(&m.calls)
	} else {
		m.work()
	}
}

// work runs calls until the receiver ends. Those that have started by then are a prefix.
func (m *Receiver) work() {
	exited := true
	defer func() {
		if exited { // a handler has ended the goroutine
			go m.work()
		}
	}()
	var err error
	for err == nil {
		err = m.step()
	}
	exited = false
	m.end(err)
	m.working.Done()
	m.finish(&m.calls)
}

// step runs the oldest call in the queue, or else waits for one. It reads the stream only when the
// queue is empty, so the connection's flow control bounds the calls that come that way.
func (m *Receiver) step() error {
	m.mu.Lock()
	cause, due, refused := m.cause, m.queue.Len() > 0, m.refused != 0
	if m.wake == nil && (!due || refused) {
		m.wake = make(chan struct{})
	}
	wake := m.wake
	m.mu.Unlock()
	switch {
	case cause != nil:
		return cause
	case refused:
		<-wake
		return nil
	case due:
		return m.runNext()
	}
	return m.readCall(wake)
}

// wakeCalls is called under mu.
func (m *Receiver) wakeCalls() {
	if m.wake != nil {
		close(m.wake)
		m.wake = nil
	}
}

func (m *Receiver) readCall(wake <-chan struct{}) error {
	var a arrival
	switch err := m.calls.Recv(&a.Received, wake); {
	case errors.Is(err, core.ErrCancelled):
		return nil
	case err != nil:
		return err
	case len(a.Header) < prefixSize:
		m.drop(a)
		return violation("a call has no number")
	}
	a.number, a.Header = parsePrefix(a.Header).number, a.Header[prefixSize:]
	return m.accept(a)
}

// accept queues a call if it is the next. The sender sends none early, and sends
// some twice when it gives up a feed.
func (m *Receiver) accept(a arrival) error {
	m.mu.Lock()
	next := m.next
	wanted := a.number == next && m.cause == nil
	if wanted {
		m.next++
		m.queue.Push(a)
	}
	if wanted && a.fromFeed() {
		m.wakeCalls()
	}
	m.mu.Unlock()
	if !wanted {
		m.drop(a)
	}
	if a.number > next {
		return violation("call %d came before call %d", a.number, next)
	}
	return nil
}

func (m *Receiver) runNext() error {
	if err := m.calls.AwaitReplyRoom(m.stopping); err != nil {
		return err
	}
	m.mu.Lock()
	cause := m.cause
	if cause == nil {
		m.current = m.queue.Pop()
		m.steps++
	}
	m.mu.Unlock()
	if cause == nil {
		m.host.Run(m.current.Received, m.send)
	}
	return cause
}

// reply answers the current call. The reply is also the sender's credit for the feed.
func (m *Receiver) reply(reply *core.Message) {
	m.record(m.current.number, m.host.Outcome(reply.Header))
	m.settle(m.current)
	m.current = arrival{}
	m.calls.Reply(reply)
}

// record notes the outcome of the call that is being answered.
func (m *Receiver) record(number uint64, outcome Outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.steps++
	switch {
	case !m.keepsPosition():
	case outcome == Refused:
		m.refused = number
	case outcome == Failed && m.cause != nil: // which cancelled the handler's context
		m.progress.interrupted = number
	default:
		m.progress.position, m.progress.lastRun = number, number
	}
}

// skip goes on after a call that every member is to leave out.
func (m *Receiver) skip(number uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if number != 0 && m.refused == number {
		m.refused, m.progress.position = 0, number
		m.wakeCalls()
	}
}

// admit charges a call that a feed has begun to bring. A feed cannot be pushed
// back, so it fails if there is no room, and the connection takes over.
func (m *Receiver) admit(p prefix) error {
	most := m.host.Limits.MaxMessage
	if p.number == 0 {
		most = probeSize
	}
	if p.body > most || p.header > core.MaxHeader(m.host.Limits, true) {
		return violation("it sent a call of %d bytes with a header of %d", p.body, p.header)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.charged >= 2*feedWindow {
		return violation("it sent more than its window")
	}
	if !m.host.Quota.TryTake(quota.ReadAhead, int(p.cost())) {
		return errors.New("the server's rpc.MaxMemory is used up")
	}
	m.charged += p.cost()
	return nil
}

// settle gives back what a call was charged, and leaves its memory alone.
func (m *Receiver) settle(a arrival) {
	if !a.fromFeed() {
		m.calls.ReleaseRequest()
		return
	}
	m.mu.Lock()
	m.charged -= a.cost
	m.mu.Unlock()
	m.host.Quota.Give(quota.ReadAhead, int(a.cost))
}

func (m *Receiver) drop(a arrival) {
	a.Buffer.Release()
	m.settle(a)
}

// dropQueue is for a receiver that has ended.
func (m *Receiver) dropQueue() {
	m.mu.Lock()
	queue := m.queue
	m.queue = ring.Queue[arrival]{}
	m.mu.Unlock()
	for queue.Len() > 0 {
		m.drop(queue.Pop())
	}
}

package group

import (
	"cmp"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A Runner runs a member's calls, one at a time.
type Runner interface {
	// Join comes before the first call.
	Join(transports.Membership)
	// Run takes over a request, and calls send once with the reply, even if it then ends its
	// goroutine. A large reply has been through [core.Conn.Hold].
	Run(request core.Received, send func(*core.Message))
	// Cancel cancels the call that is running, and any later one. It must not block.
	Cancel()
}

// A Host describes the server that a receiver belongs to.
type Host struct {
	Runner
	// Outcome reads the header of a reply.
	Outcome func(header []byte) Outcome
	// Server is the same for all connections of one server, and is kept after they end.
	Server any
	// Feeds counts the receivers that may have a device open.
	Feeds *sync.WaitGroup
	// Linger is how long a connection that is draining may be idle.
	Linger time.Duration

	Conn   *core.Conn
	Quota  *quota.Quota
	Limits transports.Limits
	Borrow bool
	// Options and Transports are for feeds.
	Options    transports.Options
	Transports []transports.Transport
}

// A Receiver is a member's end of a group's connection. The handler of one stream acts on
// notes. That of the other runs the calls, whether they come on that stream or from a feed.
type Receiver struct {
	host         Host
	notes, calls core.Stream
	// join is the first hello. started is closed after the second, and stopping when cause is set.
	join              note
	started, stopping chan struct{}
	// current is the call that is running, and send is the method reply, bound once.
	current arrival
	send    func(*core.Message)

	// mu may be taken under the connection's lock, and under that of a feed's driver.
	mu sync.Mutex
	// next is the number of the first call that has not arrived.
	next  uint64
	queue ring.Queue[arrival]
	// wake, if not nil, is closed when the goroutine of the calls should look again.
	wake chan struct{}
	// progress is valid once the last epoch is over. refused is the number of a call that
	// the server refused, after which none starts until the sender has it skipped.
	progress progress
	refused  uint64
	// charged is the cost of the calls that feeds have brought.
	charged int64
	// steps counts the starts and the ends of calls, and so is odd while one runs.
	steps uint64
	// working counts the goroutine of the calls. It is added to only while cause is nil.
	working sync.WaitGroup
	cause   error
}

// NewReceiver returns a receiver, one of whose streams must be accepted next.
func NewReceiver(host Host) *Receiver {
	m := &Receiver{host: host, started: make(chan struct{}), stopping: make(chan struct{})}
	m.send = m.reply
	go m.watchDrain()
	return m
}

// Accept returns the stream that NotesMethod or CallsMethod opens, or nil if it has before.
// It is called under the connection's lock.
func (m *Receiver) Accept(method string) *core.Stream {
	switch {
	case method == NotesMethod && m.notes.Handler == nil:
		m.host.Feeds.Add(1)
		m.notes.Handler = &streamHandler{m, m.serveNotes, m.host.Feeds.Done}
		return &m.notes
	case method == CallsMethod && m.calls.Handler == nil:
		m.calls.Handler, m.calls.KeepsRequest = &streamHandler{m, m.serveCalls, func() {}}, true
		return &m.calls
	}
	return nil
}

// A streamHandler serves one of a receiver's streams. The end of either ends both.
type streamHandler struct {
	receiver  *Receiver
	run, free func()
}

func (h *streamHandler) Run()                   { h.run() }
func (*streamHandler) Habit() *transports.Habit { return nil }
func (h *streamHandler) Cancel(bool)            { h.receiver.end(core.ErrEnded) }

func (h *streamHandler) Free() {
	h.receiver.end(core.ErrEnded)
	h.free()
}

// end has no more calls start, and cancels the one that is running.
func (m *Receiver) end(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cause == nil {
		m.cause = cause
		close(m.stopping)
		m.wakeCalls()
		m.host.Cancel()
	}
}

// finish ends a stream, and tells the sender why.
func (m *Receiver) finish(s *core.Stream) {
	<-m.stopping
	s.Finish(note{Kind: noteRefused, Error: m.cause.Error()}.message())
}

// watchDrain closes a draining connection that has been idle for the host's Linger. A sender
// closes it sooner, unless it is paused. The streams never end by themselves.
func (m *Receiver) watchDrain() {
	conn := m.host.Conn
	select {
	case <-conn.Refusing():
	case <-m.stopping:
		return
	}
	for before := uint64(0); ; {
		now := conn.Stats().Progress + 1
		m.mu.Lock()
		now += m.steps
		running := m.steps%2 == 1
		m.mu.Unlock()
		if now == before && !running {
			_ = conn.Close() // nothing is in progress on it
			return
		}
		before = now
		select {
		case <-time.After(m.host.Linger):
		case <-m.stopping:
			return
		}
	}
}

// start lets the calls run from where the second hello says.
func (m *Receiver) start(hello *note) {
	m.mu.Lock()
	m.next = hello.First
	m.progress = progress{known: true, epoch: m.join.Epoch, position: hello.First - 1, lastRun: hello.Position, stale: hello.Stale}
	m.mu.Unlock()
	m.adopt(hello.Earlier)
	m.host.Join(transports.Membership{Sender: m.join.Sender, Epoch: m.join.Epoch, First: cmp.Or(hello.Since, hello.First)})
	close(m.started)
}

// skipOpening reads the message that opened a stream.
func (m *Receiver) skipOpening(s *core.Stream) {
	var r core.Received
	if err := s.Recv(&r, m.stopping); err != nil {
		m.end(err)
	}
	r.Buffer.Release()
}

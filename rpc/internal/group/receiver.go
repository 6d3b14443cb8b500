package group

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A Runner runs a member's calls.
type Runner interface {
	// Join comes before the first call, and again if the membership changes.
	Join(transports.Membership)
	// Run takes over a request, and calls [Receiver.Reply] once, even if it then ends its goroutine.
	// It is not called again until it has returned or has called [Receiver.EndTurn].
	Run(number uint64, request core.Received)
	// Cancel cancels the calls that are running, and any later one.
	Cancel()
}

// A Host describes the server that a receiver belongs to.
type Host struct {
	Runner
	Server *Server
	// Outcome reads the header of a reply.
	Outcome func(header []byte) Outcome
	// Claimed is the name that the server's interceptors have let this connection write to, if any.
	Claimed string
	// Feeds counts the receivers that may have a device open.
	Feeds *sync.WaitGroup
	// Linger is how long a connection that is draining may be idle.
	Linger time.Duration

	Conn   *core.Conn
	Quota  *quota.Quota
	Limits transports.Limits
	Borrow bool
	// These are for feeds.
	Options    transports.Options
	Transports []transports.Transport
	RelayTo    chain.Policy
}

// A Receiver is a member's end of a group's connection. The handler of one stream acts on
// notes. That of the other runs the calls, whether they come on that stream or from a feed.
type Receiver struct {
	host         Host
	notes, calls core.Stream
	life         context.Context
	end          context.CancelCauseFunc

	// These belong to the handler of the notes. hello and history are set before started is closed.
	hello      note
	history    *history
	hasTurn    bool
	started    chan struct{}
	membership transports.Membership
	feed       *subscription

	// mu may be taken under the lock of a feed's driver, and the connection's lock under it.
	mu sync.Mutex
	// next is the number of the first call that has not started, or 0 before the sender has said.
	next uint64
	// fed has the calls that feeds have brought, and charged is their cost until they are answered.
	fed     ring.Queue[arrival]
	charged int64
	// running has the calls before next whose replies have not been sent. Of those, turn is the
	// number of the one that holds the others back, or 0.
	running ring.Queue[slot]
	turn    uint64
	// refused is the number of a call that the server refused, after which none starts until the
	// sender has it skipped.
	refused uint64
	// idle says that no goroutine is starting calls, or holds the turn.
	idle  bool
	habit transports.Habit
	// workers counts the goroutines of calls. It rises from 0 only while the receiver lives.
	workers sync.WaitGroup
}

// NewReceiver returns a receiver, one of whose streams must be accepted next.
func NewReceiver(host Host) *Receiver {
	r := &Receiver{host: host, started: make(chan struct{})}
	r.life, r.end = context.WithCancelCause(context.Background())
	go r.watchDrain()
	return r
}

// Accept returns the stream that NotesMethod or CallsMethod opens, or nil if it has before.
// It is called under the connection's lock.
func (r *Receiver) Accept(method string) *core.Stream {
	switch {
	case method == NotesMethod && r.notes.Handler == nil:
		r.host.Feeds.Add(1)
		r.notes.Handler = &streamHandler{r, r.serveNotes, r.host.Feeds.Done}
		return &r.notes
	case method == CallsMethod && r.calls.Handler == nil:
		r.calls.Handler, r.calls.KeepsRequest, r.calls.Series = &streamHandler{r, r.serveCalls, func() {}}, true, true
		return &r.calls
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

// skipOpening reads the message that opened a stream.
func (r *Receiver) skipOpening(s *core.Stream) {
	var opening core.Received
	if err := s.Recv(&opening, r.life.Done()); err != nil {
		r.end(err)
	}
	opening.Buffer.Release()
}

// finish ends a stream of a receiver that has ended, and tells the sender why.
func (r *Receiver) finish(s *core.Stream) {
	cause := context.Cause(r.life)
	s.Finish(note{Kind: noteRefused, Error: cause.Error(), Fenced: errors.Is(cause, mcast.ErrFenced)}.message())
}

// watchDrain closes a draining connection that has been idle for the host's Linger. A sender
// closes it sooner, unless it is paused. The streams never end by themselves.
func (r *Receiver) watchDrain() {
	conn := r.host.Conn
	select {
	case <-conn.Refusing():
	case <-r.life.Done():
		return
	}
	for before, ok := uint64(0), true; ok; ok = sleep(r.life, r.host.Linger) {
		progress := conn.Stats().Progress + 1
		r.mu.Lock()
		running := uint64(r.running.Len())
		progress += 2*r.next - running
		r.mu.Unlock()
		if progress == before && running == 0 {
			_ = conn.Close() // nothing is in progress on it
			return
		}
		before = progress
	}
}

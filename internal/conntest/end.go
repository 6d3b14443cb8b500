package conntest

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// An End is a connection with a handler that records what it hears, and fails the
// test if the connection breaks a handler's contract.
type End struct {
	transports.Conn
	t testing.TB

	// calling is held during each call of the handler, to catch a second one.
	calling sync.Mutex

	mu      sync.Mutex
	streams map[transports.StreamID]*inbox
	heard   Heard
	sends   []*Sending
	jobs    func(*transports.Message) transports.Job
}

type inbox struct {
	messages []transports.Message
	ready    chan struct{}
}

// Heard is what a handler has been told.
type Heard struct {
	// Messages and Resets have the stream of each, in order.
	Messages, Resets []transports.StreamID
	Drains           int
	Cause            error
}

// Start starts conn, and closes it when the test ends.
func Start(t testing.TB, conn transports.Conn) *End {
	e := &End{Conn: conn, t: t, streams: map[transports.StreamID]*inbox{}}
	conn.Start((*handler)(e))
	t.Cleanup(func() {
		if err := conn.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.heard.Cause == nil {
			t.Error("Close returned before OnClose was given a cause")
		}
		for _, in := range e.streams {
			for _, m := range in.messages {
				m.Buffer.Release()
			}
		}
	})
	return e
}

// SetJobs has f return the job of each later message, which is kept all the same.
func (e *End) SetJobs(f func(*transports.Message) transports.Job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.jobs = f
}

// Heard returns what the handler has been told so far.
func (e *End) Heard() Heard {
	e.mu.Lock()
	defer e.mu.Unlock()
	heard := e.heard
	heard.Messages, heard.Resets = slices.Clone(heard.Messages), slices.Clone(heard.Resets)
	return heard
}

// Ended waits for the connection to end, and returns why it did.
func (e *End) Ended() error {
	e.t.Helper()
	Eventually(e.t, "the connection to end", func() bool { return e.Heard().Cause != nil })
	return e.Heard().Cause
}

// Waiting is the number of messages on a stream that have not been taken.
func (e *End) Waiting(stream transports.StreamID) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.inbox(stream).messages)
}

// Take waits for the next message of a stream, which the caller must Free.
func (e *End) Take(stream transports.StreamID) transports.Message {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for {
		e.mu.Lock()
		in, cause := e.inbox(stream), e.heard.Cause
		if len(in.messages) > 0 {
			defer e.mu.Unlock()
			m := in.messages[0]
			in.messages[0], in.messages = transports.Message{}, in.messages[1:]
			return m
		}
		e.mu.Unlock()
		if cause != nil {
			e.t.Fatalf("the connection ended while stream %d waited: %v", stream, cause)
		}
		if !e.Wait(stream, in.ready, ctx.Done()) {
			e.t.Fatalf("nothing came on stream %d in %v", stream, Patience)
		}
	}
}

// Free gives back all that a message holds.
func (e *End) Free(m transports.Message) {
	m.Buffer.Release()
	e.Release(m.Receipt)
}

// Expect takes and frees the next message of a stream, and checks its body.
func (e *End) Expect(stream transports.StreamID, body []byte) {
	e.t.Helper()
	m := e.Take(stream)
	defer e.Free(m)
	if !bytes.Equal(m.Body, body) {
		e.t.Fatalf("stream %d: a body of %d bytes differs from the %d that were sent", stream, len(m.Body), len(body))
	}
}

// Call opens a stream, sends size bytes each way, and closes it.
func Call(client, server *End, stream transports.StreamID, size int) {
	client.t.Helper()
	request, reply := Pattern(int(stream), size), Pattern(int(stream)+1, size)
	client.Put(stream, transports.Open, request)
	server.Expect(stream, request)
	server.Put(stream, transports.Close, reply)
	client.Expect(stream, reply)
}

func (e *End) inbox(stream transports.StreamID) *inbox {
	if e.streams[stream] == nil {
		e.streams[stream] = &inbox{ready: make(chan struct{}, 1)}
	}
	return e.streams[stream]
}

func (in *inbox) signal() {
	select {
	case in.ready <- struct{}{}:
	default:
	}
}

// handler is an End as its connection sees it.
type handler End

func (h *handler) hear(record func()) {
	if !h.calling.TryLock() {
		h.t.Error("two methods of the handler ran at once")
		h.calling.Lock()
	}
	defer h.calling.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.heard.Cause != nil {
		h.t.Error("the handler was called after OnClose")
	}
	record()
}

func (h *handler) OnMessage(m *transports.Message) (job transports.Job) {
	h.hear(func() {
		in := (*End)(h).inbox(m.Stream)
		in.messages = append(in.messages, *m)
		in.signal()
		h.heard.Messages = append(h.heard.Messages, m.Stream)
		if h.jobs != nil {
			job = h.jobs(m)
		}
	})
	return job
}

func (h *handler) OnReset(stream transports.StreamID) {
	h.hear(func() { h.heard.Resets = append(h.heard.Resets, stream) })
}

func (h *handler) OnDrain() { h.hear(func() { h.heard.Drains++ }) }

func (h *handler) OnClose(cause error) {
	h.hear(func() {
		h.heard.Cause = cause
		for _, in := range h.streams {
			in.signal()
		}
		for _, s := range h.sends {
			if !s.Done() {
				h.t.Errorf("OnClose came before a message on stream %d was notified", s.Stream)
			}
		}
	})
}

package conntest

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
)

// small is the size of the largest body that Send puts in records.
const small = 32 << 10

// An End is a link with an endpoint that keeps what arrives. One goroutine at a time may
// wait for that.
type End struct {
	*linktest.Endpoint
	Link transports.Link
	// Poller is nil unless the link is one.
	Poller transports.Poller

	t       testing.TB
	info    transports.Info
	ready   chan struct{}
	started bool

	mu              sync.Mutex
	records, chunks [][]byte
	counts          Counts
	cause           error
	hook            func(record []byte) (keep bool, err error)
}

// Counts are of chunks, from the link's start.
type Counts struct{ Sent, Received int }

func newEnd(t testing.TB, link transports.Link, info transports.Info) *End {
	e := &End{Link: link, t: t, info: info, ready: make(chan struct{}, 1)}
	e.Endpoint = linktest.New(t, link, (*receiver)(e))
	e.Poller, _ = link.(transports.Poller)
	return e
}

// Start starts the link, and closes it when the test ends.
func (e *End) Start() *End {
	e.started = true
	e.Link.Start(e.Endpoint)
	e.t.Cleanup(e.Close)
	return e
}

// Close closes the link.
func (e *End) Close() {
	if err := e.Link.Close(); err != nil {
		e.t.Errorf("Close: %v", err)
	}
	if e.started && e.Cause() == nil {
		e.t.Error("Close returned before Closed was called")
	}
}

// Info is the link's, with what set-up has added.
func (e *End) Info() transports.Info { return e.info }

// SetHook has f see each later record, within the link's call. Its error goes to the link.
func (e *End) SetHook(f func(record []byte) (keep bool, err error)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hook = f
}

// Counts says how many chunks the link has finished with.
func (e *End) Counts() Counts {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.counts
}

// Waiting is the number of records and chunks that have not been taken.
func (e *End) Waiting() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.records) + len(e.chunks)
}

// Cause is nil until the link has ended.
func (e *End) Cause() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cause
}

// Ended waits for the link to end, and returns why it did.
func (e *End) Ended() error {
	e.t.Helper()
	testutil.Eventually(e.t, "the link to end", func() bool { return e.Cause() != nil })
	return e.Cause()
}

// TakeRecord waits for the next record.
func (e *End) TakeRecord() []byte {
	e.t.Helper()
	return e.take("record", &e.records)
}

// TakeChunk waits for the next chunk.
func (e *End) TakeChunk() []byte {
	e.t.Helper()
	return e.take("chunk", &e.chunks)
}

func (e *End) take(what string, queue *[][]byte) []byte {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testutil.Patience)
	defer cancel()
	for {
		e.mu.Lock()
		cause := e.cause
		if len(*queue) > 0 {
			defer e.mu.Unlock()
			data := (*queue)[0]
			(*queue)[0], *queue = nil, (*queue)[1:]
			return data
		}
		e.mu.Unlock()
		if cause != nil {
			e.t.Fatalf("the link ended while a %s was due: %v", what, cause)
		}
		if !e.wait(ctx.Done()) {
			e.t.Fatalf("no %s came in %v", what, testutil.Patience)
		}
	}
}

func (e *End) wait(cancel <-chan struct{}) bool {
	if e.Poller != nil {
		return e.Poller.Wait(e.ready, cancel, false)
	}
	select {
	case <-e.ready:
		return true
	case <-cancel:
		return false
	}
}

// Send sends a body: in records if it is small, and otherwise in chunks.
func (e *End) Send(body []byte) {
	record, chunk := e.Sizes()
	if len(body) <= small {
		for part := range slices.Chunk(body, record) {
			e.SendRecord(part)
		}
		return
	}
	for part := range slices.Chunk(body, chunk) {
		e.SendChunk(part)
	}
}

// Expect checks that the peer's Send of body comes next.
func (e *End) Expect(body []byte) {
	e.t.Helper()
	take := e.TakeChunk
	if len(body) <= small {
		take = e.TakeRecord
	}
	for rest := body; len(rest) > 0; {
		part := take()
		if !bytes.HasPrefix(rest, part) {
			e.t.Fatalf("a body of %d bytes changed after %d", len(body), len(body)-len(rest))
		}
		rest = rest[len(part):]
	}
}

// Call sends size bytes each way.
func Call(client, server *End, size int) {
	client.t.Helper()
	request, reply := testutil.Pattern(size, size), testutil.Pattern(size+1, size)
	client.Send(request)
	server.Expect(request)
	server.Send(reply)
	client.Expect(reply)
}

// receiver is an End as its Endpoint sees it.
type receiver End

func (r *receiver) hear(f func()) {
	r.mu.Lock()
	f()
	ended := r.cause != nil
	r.mu.Unlock()
	if r.Poller != nil && !ended {
		r.Poller.Signal(r.ready)
		return
	}
	select {
	case r.ready <- struct{}{}:
	default:
	}
}

func (r *receiver) Record(data []byte) error {
	r.mu.Lock()
	hook := r.hook
	r.mu.Unlock()
	if hook != nil {
		if keep, err := hook(data); !keep {
			return err
		}
	}
	r.hear(func() { r.records = append(r.records, bytes.Clone(data)) })
	return nil
}

func (r *receiver) Chunk(data []byte) {
	r.hear(func() {
		r.chunks = append(r.chunks, bytes.Clone(data))
		r.counts.Received++
	})
}

func (r *receiver) ChunkSent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.Sent++
}

func (r *receiver) Closed(cause error) { r.hear(func() { r.cause = cause }) }

// A Job is a [transports.Job] that calls a function.
type Job struct {
	Func func()
	Kind *transports.Habit
}

// Run implements [transports.Job].
func (j Job) Run() { j.Func() }

// Habit implements [transports.Job].
func (j Job) Habit() *transports.Habit { return j.Kind }

package rpc

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A callContext is a handler's context. Most handlers never look at theirs, so it
// is a few words until one does. It is never reused, since a handler may keep it.
type callContext struct {
	conn   *serverConn
	method *Method
	// deadline is relative to startup, or 0 for none.
	deadline time.Duration
	// number is that of a group's call, or 0.
	number    uint64
	cancelled atomic.Int32
	// finished says that the reply has left.
	finished atomic.Bool
	more     atomic.Pointer[callState]
	// borrowed holds the current request, if that is borrowed.
	borrowed atomic.Pointer[mem.Buffer]
}

// Values of callContext.cancelled.
const (
	running = iota
	cancelledEarly
	cancelledLate // after the deadline
)

var startup = time.Now()

// callState is the part of a context that is made when it is first needed.
type callState struct {
	// These are set before the handler starts. hosted is nil on this package's connections.
	hosted *HostedCall
	values context.Context
	clock  *observe.Clock

	mu sync.Mutex
	// standard is made by Done, so that contexts derived from this one find a
	// parent of a kind that they can follow without a goroutine.
	standard        atomic.Pointer[standardContext]
	header, trailer metadata.MD
	// stream is that of a streaming call, until its handler returns.
	stream *serverStream
	// headerFinal says that the header cannot change, and headerSent that it has left.
	headerFinal, headerSent bool
	returned                bool
	afterReply              []func()
	// lent is the reply of a handler that has itself called AfterReply, or nil.
	lent any
	// claimed says that the payloads which a Placer placed are no longer the call's to discard.
	claimed atomic.Bool
	// reported says that atEnd have been called.
	atEnd    []func(error)
	reported bool
}

type standardContext struct {
	context.Context
	cancel context.CancelFunc
}

// A contextSlab allocates contexts many at a time, and more as a connection
// proves busy.
type contextSlab struct {
	free []callContext
	size int
}

func (s *contextSlab) next(c *serverConn, m *Method, h *header) *callContext {
	if len(s.free) == 0 {
		const largest = 128
		s.size = min(2*s.size+1, largest)
		s.free = make([]callContext, s.size)
	}
	ctx := &s.free[0]
	s.free = s.free[1:]
	ctx.conn, ctx.method = c, m
	if h.timeout > 0 {
		ctx.deadline = time.Since(startup) + h.timeout
	}
	if h.metadata != nil {
		ctx.state().values = metadata.NewIncomingContext(c.values, h.metadata)
	}
	return ctx
}

func (c *callContext) state() *callState {
	if c.more.Load() == nil {
		c.more.CompareAndSwap(nil, &callState{values: c.conn.values})
	}
	return c.more.Load()
}

func (c *callContext) standard() *standardContext {
	if state := c.more.Load(); state != nil {
		return state.standard.Load()
	}
	return nil
}

func (c *callContext) Deadline() (time.Time, bool) {
	if c.deadline == 0 {
		return time.Time{}, false
	}
	return startup.Add(c.deadline), true
}

func (c *callContext) expired() bool { return c.deadline != 0 && time.Since(startup) >= c.deadline }

func (c *callContext) Done() <-chan struct{} {
	if standard := c.standard(); standard != nil {
		return standard.Done()
	}
	state, made := c.state(), new(standardContext)
	if deadline, ok := c.Deadline(); ok && c.cancelled.Load() != cancelledEarly {
		made.Context, made.cancel = context.WithDeadline(state.values, deadline)
	} else {
		made.Context, made.cancel = context.WithCancel(state.values)
	}
	if !state.standard.CompareAndSwap(nil, made) {
		made.cancel()
	}
	standard := state.standard.Load()
	if c.cancelled.Load() != running {
		standard.cancel()
	}
	return standard.Done()
}

func (c *callContext) Err() error {
	if c.standard() == nil {
		if c.cancelled.Load() == running && !c.expired() {
			return nil
		}
		<-c.Done()
	}
	return c.standard().Err()
}

type callKey struct{}

func (c *callContext) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	if isTransportStreamKey(key) {
		return transportStream{c}
	}
	if standard := c.standard(); standard != nil {
		return standard.Value(key)
	}
	if state := c.more.Load(); state != nil {
		return state.values.Value(key)
	}
	return c.conn.values.Value(key)
}

func (c *callContext) cancel() {
	how := int32(cancelledEarly)
	if c.expired() {
		how = cancelledLate
	}
	c.cancelled.CompareAndSwap(running, how)
	if standard := c.standard(); standard != nil {
		standard.cancel()
	}
}

// abandon is for a reset. A client sends one at its deadline, which comes a little
// before ours; the handler should then hear of the deadline.
func (c *callContext) abandon() {
	const skew = 20 * time.Millisecond
	if c.deadline == 0 || c.deadline-time.Since(startup) > skew {
		c.cancel()
	}
}

// end is called when the handler has returned. It returns the metadata to send.
func (c *callContext) end() (header, trailer metadata.MD) {
	c.cancel()
	if c.borrowed.Load() != nil {
		c.borrowed.Store(nil)
	}
	state := c.more.Load()
	if state == nil {
		return nil, nil
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	// A context lives as long as any other of its slab, and must not keep the call's messages.
	state.returned, state.stream = true, nil
	return state.unsentHeader(), state.trailer
}

// replied is called when the transport has finished with the reply.
func (c *callContext) replied() {
	// The flag is set first, and AfterReply reads it last, so one sees the other.
	c.finished.Store(true)
	if state := c.more.Load(); state != nil {
		state.runAfterReply()
	}
}

func (s *callState) runAfterReply() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent = nil // for the same reason as in end
	if funcs := s.afterReply; len(funcs) > 0 {
		s.afterReply = nil
		go func() {
			for _, f := range funcs {
				f()
			}
		}()
	}
}

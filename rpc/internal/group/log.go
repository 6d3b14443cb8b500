package group

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// sendTogether is the most calls that wait for those of callers who are about to run.
	sendTogether = 32
	// stepSize is how many calls a long loop handles before it releases the sender's mu.
	stepSize = 512
)

// Send refuses a call with an error that wraps one of these, or the cause of the group's end.
var (
	ErrTooLarge  = errors.New("the call is too large")
	ErrBadQuorum = errors.New("is not possible")
)

// A Request is a call to make.
type Request struct {
	Method any
	Header []byte
	Body   [][]byte
	// Needs has the least limits that admit the call.
	Needs transports.Limits
	// Quorum is nil if every member must succeed.
	Quorum *int
	// Waits says that the caller goes straight on to [Call.Wait].
	Waits bool
}

// Send copies a call, and has every member that is up get it after those sent before. After an
// error none does. It waits only to bound the memory of calls whose callers do not wait.
func (s *Sender) Send(ctx context.Context, r *Request) (*Call, error) {
	c := &Call{sender: s, method: r.Method, prefix: prefix{header: len(r.Header)}, needs: r.Needs, waited: r.Waits, done: make(chan struct{})}
	for _, piece := range r.Body {
		c.body += len(piece)
	}
	const largest = 1<<31 - prefixSize - tagSize*(1+maxTags) - 8 // what a buffer holds
	if c.header+c.body > largest {
		return nil, fmt.Errorf("%w: it exceeds %d bytes", ErrTooLarge, largest)
	}
	c.buffer = mem.Get(prefixSize + c.header + c.body + crcSize)
	joined := c.buffer.Bytes()[:prefixSize]
	joined = append(joined, r.Header...)
	for _, piece := range r.Body {
		joined = append(joined, piece...)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.await(ctx, &s.progressed, func() bool { return r.Waits || s.unsettled <= s.cfg.MaxLagBytes })
	if err == nil {
		err = c.begin(r.Quorum)
	}
	if err != nil {
		c.buffer.Release()
		return nil, err
	}
	if c.settled() {
		c.buffer.Release()
		return c, nil
	}
	c.number, c.start, c.weight = s.next, s.cost, c.cost()
	c.put(joined)
	s.next, s.cost, s.unsettled, s.held = s.next+1, s.cost+c.weight, s.unsettled+c.weight, s.held+c.weight
	s.unsettledCalls++
	s.log.Push(c)
	if s.feed != nil {
		s.route(c)
	}
	switch {
	case s.waking.Load() > 0 && s.next-s.sent < sendTogether:
		// Callers that have just been woken are about to make calls too, and the last of them sends all.
	case c.waited && s.unsettledCalls == 1 && !s.polling && c.polledTogether():
		s.polling, c.polls, c.waited = true, true, false
		s.advanceBy((*core.Conn).Defer)
	default:
		s.advance()
	}
	s.keepTicking()
	return c, nil
}

// checkLimits says why a member cannot be sent c.
func (c *Call) checkLimits(conn *connection) error {
	switch limits, target := conn.info.PeerLimits, conn.member.target; {
	case c.needs.MaxMessage > limits.MaxMessage:
		return fmt.Errorf("%w: its %d bytes exceed the limit of %d at %s; raise rpc.MaxMessageSize there", ErrTooLarge, c.needs.MaxMessage, limits.MaxMessage, target)
	case c.needs.MaxMetadata > limits.MaxMetadata:
		return fmt.Errorf("%w: its metadata of %d bytes exceeds the limit of %d at %s; raise rpc.MaxMetadataSize there", ErrTooLarge, c.needs.MaxMetadata, limits.MaxMetadata, target)
	case prefixSize+c.header > core.MaxHeader(limits, true):
		return fmt.Errorf("%w: its method's name is too long for %s", ErrTooLarge, target)
	}
	return nil
}

// advance sends what can be sent.
func (s *Sender) advance() { s.advanceBy((*core.Conn).Wake) }

func (s *Sender) advanceBy(tell func(*core.Conn)) {
	if s.life.Err() != nil {
		return
	}
	s.sent = s.next
	if s.feed != nil {
		s.feedCalls()
	}
	for conn := range s.connections {
		conn.catchUp(tell)
	}
}

// message returns c as it goes on a connection.
func (c *Call) message() *core.Message {
	m, b := core.NewMessage(), c.buffer.Bytes()
	if c.void { // with no header, it is sure to be refused
		m.Header = append(m.Header, b[:prefixSize]...)
		return m
	}
	m.Header = append(m.Header, b[:prefixSize+c.header]...)
	if c.body > 0 {
		c.buffer.Retain()
		m.Hold(c.buffer)
		m.Pieces[0] = b[len(m.Header):][:c.body]
		m.Body, m.Size = m.Pieces[:1], c.body
	}
	return m
}

// oldest is the number of the first call in the log, or else of the next.
func (s *Sender) oldest() uint64 { return s.next - uint64(s.log.Len()) }

// call returns the call in the log that has this number.
func (s *Sender) call(number uint64) *Call { return *s.log.At(s.log.Len() - int(s.next-number)) }

// costBefore is that of the calls before one that is in the log, or is next.
func (s *Sender) costBefore(number uint64) int64 {
	if number == s.next {
		return s.cost
	}
	return s.call(number).start
}

// firstNeeded is the number of the first call that a connection has yet to finish with.
func (s *Sender) firstNeeded() uint64 {
	first := s.next
	for conn := range s.connections {
		first = min(first, conn.answered+1)
		if conn.refused != nil {
			first = min(first, conn.refused.number)
		}
	}
	return first
}

// trim drops calls that are no longer needed, and reports whether it has left some for later.
func (s *Sender) trim() (more bool) {
	needed, replays := s.firstNeeded(), !s.cfg.Commutative && s.life.Err() == nil && slices.ContainsFunc(s.members, (*member).away)
	for range stepSize {
		if s.oldest() == needed || replays && s.withinLag(*s.log.At(0)) {
			return false
		}
		c := s.log.Pop()
		s.held -= c.weight
		c.buffer.Release()
		c.buffer = nil
	}
	return true
}

// withinLag reports whether the oldest call may be kept for a member that is away.
func (s *Sender) withinLag(c *Call) bool {
	return (s.held <= s.cfg.MaxLagBytes || s.log.Len() == 1) && c.age() <= s.cfg.MaxLagTime
}

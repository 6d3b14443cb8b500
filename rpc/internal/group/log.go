package group

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// ErrTooLarge is wrapped when a call exceeds what some member accepts.
var ErrTooLarge = errors.New("the call is too large")

// A Listener hears what becomes of a call. Its methods are called one at a time,
// and must neither block nor call the Sender.
type Listener interface {
	// Begin is given the group's members, and returns how many must be up for the
	// call to be worth sending.
	Begin(targets []string) (quorum int, err error)
	// Answer is called once for each of those, with its reply or an error.
	Answer(member int, reply Reply, err error)
}

// A Reply is a member's answer to a call. Its memory is the garbage collector's.
type Reply struct {
	Header, Body []byte
	// Stale says that the member lacks earlier calls, so that this is not the group's reply.
	Stale bool
}

// A Call is a call that has been sent.
type Call struct {
	sender *Sender
	prefix
	// buffer holds the prefix, the header, the body and room for a CRC.
	buffer *mem.Buffer
	// needs has its sizes as a member's limits count them.
	needs transports.Limits
	// start is the cost of the calls before it.
	start int64
	// weight is its cost, and the size of the replies that its listener holds.
	weight int64
	quorum int
	// awaited has, by the listener's index, the members that it has yet to hear of.
	awaited   []*member
	listener  Listener
	settledAt time.Time
	// run says that some member has run it, and void that none is to.
	run, void bool
	// successes counts the members whose handlers succeeded, and failedAt has the others.
	successes int
	failedAt  []*member
}

// Send copies a call, and has every member that is up get it after those sent
// before. It does not wait for them. After an error no member gets it, and l hears
// no answer. needs has the least limits that admit the call.
func (s *Sender) Send(header []byte, body [][]byte, needs transports.Limits, l Listener) (*Call, error) {
	c := &Call{sender: s, listener: l, prefix: prefix{header: len(header)}, needs: needs}
	for _, piece := range body {
		c.body += len(piece)
	}
	const largest = 1<<31 - prefixSize - tagSize*(1+maxTags) - 8 // what a buffer holds
	if c.header+c.body > largest {
		return nil, fmt.Errorf("%w: it exceeds %d bytes", ErrTooLarge, largest)
	}
	c.buffer = mem.Get(prefixSize + c.header + c.body + crcSize)
	joined := c.buffer.Bytes()[:prefixSize]
	joined = append(joined, header...)
	for _, piece := range body {
		joined = append(joined, piece...)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	send, err := s.begin(c)
	if !send {
		c.buffer.Release()
		return c, err
	}
	c.number, c.start, c.weight = s.next, s.cost, c.cost()
	c.put(joined)
	s.next, s.cost = s.next+1, s.cost+c.cost()
	s.log.Push(c)
	s.advance()
	s.keepTicking()
	return c, nil
}

// begin answers for the members that cannot count toward c, and reports whether enough can.
func (s *Sender) begin(c *Call) (send bool, err error) {
	if s.life.Err() != nil {
		return false, mcast.ErrClosed
	}
	targets, up, current := make([]string, len(s.members)), 0, 0
	for i, at := range s.members {
		targets[i] = at.target
		if !at.up() {
			continue
		}
		if err := c.checkLimits(at.connection); err != nil {
			return false, err
		}
		up++
		if at.stale == nil {
			current++
		}
	}
	c.quorum, err = c.listener.Begin(targets)
	if err != nil {
		return false, err
	}
	// Where every member must answer, a stale one takes no other's place.
	staleCount := c.quorum == len(s.members) && current > 0
	send = current >= c.quorum || staleCount && up == c.quorum
	c.awaited = make([]*member, len(s.members))
	for i, at := range s.members {
		var err error
		switch {
		case !at.up():
			err = fmt.Errorf("%w: %w", mcast.ErrDown, cmp.Or(at.behind, at.cause))
		case at.stale != nil && !staleCount:
			err = at.stale
		case !send:
			err = mcast.ErrNotSent
		default:
			c.awaited[i] = at
			continue
		}
		if !send || s.cfg.Commutative {
			err = NeverSentError{err}
		}
		c.listener.Answer(i, Reply{}, err)
	}
	return send, nil
}

// checkLimits says why a member cannot be sent c.
func (c *Call) checkLimits(l *connection) error {
	switch limits, target := l.info.PeerLimits, l.member.target; {
	case c.needs.MaxMessage > limits.MaxMessage:
		return fmt.Errorf("%w: its %d bytes exceed the limit of %d at %s; raise rpc.MaxMessageSize there", ErrTooLarge, c.needs.MaxMessage, limits.MaxMessage, target)
	case c.needs.MaxMetadata > limits.MaxMetadata:
		return fmt.Errorf("%w: its metadata of %d bytes exceeds the limit of %d at %s; raise rpc.MaxMetadataSize there", ErrTooLarge, c.needs.MaxMetadata, limits.MaxMetadata, target)
	case prefixSize+c.header > core.MaxHeader(limits, true):
		return fmt.Errorf("%w: its method's name is too long for %s", ErrTooLarge, target)
	}
	return nil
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

// A NeverSentError is the answer of a member that will not get the call, even by replay.
type NeverSentError struct{ error }

func (e NeverSentError) Unwrap() error { return e.error }

// Settle says that nobody waits for the call any more. From then on, the members
// that have not answered it are lagging.
func (c *Call) Settle() {
	s := c.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.settled() {
		return
	}
	c.settledAt = time.Now()
	for l := range s.connections {
		if l.owes(c) {
			l.owedCalls++
			l.owed += c.weight
		}
	}
	s.evictLaggards()
}

// Number returns the call's number, or 0 if it was not sent.
func (c *Call) Number() uint64 { return c.number }

func (c *Call) settled() bool { return !c.settledAt.IsZero() }

// answer tells the listener, unless it was told long ago that the member was down. The
// listener holds the replies until the last, and is then let go.
func (c *Call) answer(at *member, reply Reply, err error) {
	i := slices.Index(c.awaited, at)
	if i < 0 {
		return
	}
	c.awaited[i] = nil
	if reply.Stale && c.quorum < len(c.awaited) { // it has become so since the call was made
		reply, err = Reply{}, at.stale
	}
	c.listener.Answer(i, reply, err)
	growth := int64(len(reply.Header) + len(reply.Body))
	if !slices.ContainsFunc(c.awaited, func(other *member) bool { return other != nil }) {
		c.listener, c.awaited, growth = nil, nil, c.cost()-c.weight
	}
	c.sender.reweigh(c, growth)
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

// trim drops the calls that no member that is up has yet to answer, but for those that
// are kept for replay.
func (s *Sender) trim() {
	keep := s.next
	for l := range s.connections {
		keep = min(keep, l.answered+1)
		if l.refused != nil {
			keep = min(keep, l.refused.number)
		}
	}
	for s.oldest() < keep && !s.keptForReplay(*s.log.At(0)) {
		c := s.log.Pop()
		c.buffer.Release()
		c.buffer = nil
	}
	if keep == s.next && s.answered != nil {
		close(s.answered)
		s.answered = nil
	}
}

// keptForReplay reports whether a member is away, and c is within the bounds on lag.
func (s *Sender) keptForReplay(c *Call) bool {
	if s.cfg.Commutative || s.life.Err() != nil || !slices.ContainsFunc(s.members, (*member).away) {
		return false
	}
	tooLarge := s.cost-c.start > s.cfg.MaxLagBytes && s.log.Len() > 1
	return !tooLarge && (!c.settled() || time.Since(c.settledAt) <= s.cfg.MaxLagTime)
}

// advance sends what can be sent.
func (s *Sender) advance() {
	if s.feed != nil {
		s.feedCalls()
	}
	for l := range s.connections {
		if !l.shared {
			l.catchUp()
		}
	}
}

package group

import (
	"errors"
	"fmt"
	"slices"
	"time"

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
	// Answer is called once for each of those, with its reply or an error. The
	// reply's memory is the garbage collector's.
	Answer(member int, header, body []byte, err error)
}

// A Call is a call that has been sent.
type Call struct {
	sender *Sender
	prefix
	// buffer holds the prefix, the header, the body and room for a CRC.
	buffer *mem.Buffer
	// start is the cost of the calls before it.
	start int64
	// weight is its cost, and the size of the replies that its listener holds.
	weight    int64
	quorum    int
	members   []*member
	listener  Listener
	settledAt time.Time
}

// Send copies a call, and has every member that is up get it after those sent
// before. It does not wait for them. After an error no member gets it, and l hears
// no answer.
func (s *Sender) Send(header []byte, body [][]byte, l Listener) (*Call, error) {
	if len(header) > MaxHeader {
		return nil, fmt.Errorf("%w: its metadata exceeds %d bytes", ErrTooLarge, MaxHeader)
	}
	c := &Call{sender: s, listener: l, prefix: prefix{header: len(header)}}
	for _, piece := range body {
		c.body += len(piece)
	}
	const largest = 1<<31 - prefixSize - tagSize - 8 // what a buffer holds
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

// begin answers for the members that will not get c, and reports whether any will.
func (s *Sender) begin(c *Call) (send bool, err error) {
	if s.life.Err() != nil {
		return false, mcast.ErrClosed
	}
	isUp := func(at *member) bool { return at.connection != nil && !at.connection.draining() }
	targets, up := make([]string, len(s.members)), 0
	for i, at := range s.members {
		if targets[i] = at.target; !isUp(at) {
			continue
		}
		if up++; c.body > at.connection.info.PeerLimits.MaxMessage {
			return false, fmt.Errorf("%w: its %d bytes exceed the limit of %d at %s; raise rpc.MaxMessageSize there",
				ErrTooLarge, c.body, at.connection.info.PeerLimits.MaxMessage, at.target)
		}
	}
	quorum, err := c.listener.Begin(targets)
	if err != nil {
		return false, err
	}
	c.members, c.quorum, send = s.members, quorum, up >= max(quorum, 1)
	for i, at := range s.members {
		if !isUp(at) {
			c.listener.Answer(i, nil, nil, fmt.Errorf("%w: %w", mcast.ErrDown, at.cause))
		} else if !send {
			c.listener.Answer(i, nil, nil, mcast.ErrNotSent)
		}
	}
	return send, nil
}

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
			s.charge(l, c.weight)
		}
	}
}

func (c *Call) settled() bool { return !c.settledAt.IsZero() }

func (c *Call) answer(at *member, header, body []byte, err error) {
	c.listener.Answer(slices.Index(c.members, at), header, body, err)
}

// call returns the call in the log that has this number.
func (s *Sender) call(number uint64) *Call { return *s.log.At(s.log.Len() - int(s.next-number)) }

// costBefore is that of the calls before one that is in the log, or is next.
func (s *Sender) costBefore(number uint64) int64 {
	if number == s.next {
		return s.cost
	}
	return s.call(number).start
}

// trim drops the calls that no member has yet to answer.
func (s *Sender) trim() {
	keep := s.next
	for l := range s.connections {
		keep = min(keep, l.answered+1)
	}
	for s.log.Len() > int(s.next-keep) {
		c := s.log.Pop()
		c.buffer.Release()
		c.buffer, c.listener = nil, nil
	}
	if s.log.Len() == 0 && s.emptied != nil {
		close(s.emptied)
		s.emptied = nil
	}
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

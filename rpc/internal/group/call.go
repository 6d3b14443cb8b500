package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

var errAllStale = fmt.Errorf("%w, and so have all the others", mcast.ErrBehind)

// A Reply is what a member's server said. Its memory is the garbage collector's.
type Reply struct {
	Table           serde.Table
	Header, Trailer metadata.MD
	// Err is a status.
	Err error
}

// An Answer is one member's part in a call.
type Answer struct {
	Reply
	// Lost says why it gave no reply that counts.
	Lost error
	// Absent says that it could not count when the call was made.
	Absent bool

	member *member
	// awaited is the connection on which its reply is to come.
	awaited *connection
}

// Target is the member's.
func (a *Answer) Target() string { return a.member.target }

// Done reports whether the answer is final.
func (a *Answer) Done() bool { return a.awaited == nil }

// A Call is a call that has been made. Its sender's mu guards it.
type Call struct {
	sender *Sender
	method any
	prefix
	// buffer holds the prefix, the header, the body and room for a CRC, while the call is in the log.
	buffer *mem.Buffer
	needs  transports.Limits
	// start is the cost of the calls before it, and weight its own cost and the size of its replies.
	start, weight int64
	// feed is the id of the feed that is to carry it, or 0.
	feed uint64

	answers []Answer
	few     [3]Answer
	// first is the first OK reply of a member that may speak for the group.
	first *Answer
	// ok and failed count the answers that are done.
	quorum, ok, failed int
	// madeAt is when it was made, and answeredAt when the first came, if package debug watches.
	madeAt, answeredAt time.Duration
	// finished is woken when all are done.
	finished broadcast

	// done is closed when the call is settled: it has its verdict, and nobody waits for the
	// members that have yet to answer.
	done      chan struct{}
	settledAt time.Duration
	verdict   Verdict
	// Its caller either polls, or may be one that waits and counts in the sender's waking.
	polls, waited bool

	// run says that some member has run it, and void that none is to.
	run, void bool
	// successes counts the members whose handlers succeeded, and dissenters has the others.
	successes  int
	dissenters []*member
}

// A Verdict is what a caller is told.
type Verdict struct {
	// Reply is set if the quorum was reached, and Code if that became impossible.
	Reply     *Reply
	Code      codes.Code
	Abandoned bool
}

// begin answers for the members that cannot count toward c, and settles it if too few can.
func (c *Call) begin(quorum *int) error {
	s := c.sender
	if s.life.Err() != nil {
		return context.Cause(s.life)
	}
	c.timeStart()
	up, current := 0, 0
	for _, at := range s.members {
		if at.away() {
			continue
		}
		if err := c.checkLimits(at.connection); err != nil {
			return err
		}
		up++
		if at.stale == nil {
			current++
		}
	}
	c.quorum = len(s.members)
	if quorum != nil {
		c.quorum = *quorum
	}
	if c.quorum < 1 || c.quorum > len(s.members) {
		return fmt.Errorf("a quorum of %d %w in a group of %d", c.quorum, ErrBadQuorum, len(s.members))
	}
	// Where every member must answer, a stale one takes no other's place.
	staleCount := c.quorum == len(s.members) && current > 0
	send := current >= c.quorum || staleCount && up == c.quorum
	c.answers = slices.Grow(c.few[:0], len(s.members))[:len(s.members)]
	for i, at := range s.members {
		a := &c.answers[i]
		switch a.member = at; {
		case at.away():
			a.Lost = downError{cmp.Or(at.behind, at.cause)}
		case at.stale != nil && !staleCount:
			a.Lost = at.stale
		case !send:
			a.Lost = mcast.ErrNotSent
		default:
			a.awaited = at.connection
			continue
		}
		a.Absent = true
		c.failed++
	}
	if !send {
		c.verdict.Code = codes.Unavailable
		c.settle()
	}
	return nil
}

// A downError is the answer of a member that was down. It is cheaper to make than its text.
type downError struct{ cause error }

func (e downError) Error() string   { return fmt.Sprintf("%v: %v", mcast.ErrDown, e.cause) }
func (e downError) Unwrap() []error { return []error{mcast.ErrDown, e.cause} }

// awaited returns the answer that is to come on l, or nil if the call does not wait for one.
func (c *Call) awaited(l *connection) *Answer {
	for i := range c.answers {
		if c.answers[i].awaited == l {
			return &c.answers[i]
		}
	}
	return nil
}

func (c *Call) takeReply(l *connection, header, body []byte) {
	a, stale := c.awaited(l), l.member.stale
	switch {
	case a == nil:
		return
	case stale != nil && c.quorum < len(c.answers): // it has become so since the call was made
		c.lose(l, stale)
		return
	}
	a.Reply = c.sender.cfg.Decode(c.method, header, body)
	switch {
	case a.Err != nil || c.first != nil:
	case stale == nil:
		c.first = a
	case c.ok+1 == c.quorum:
		a.Reply, a.Lost = Reply{}, errAllStale
	}
	c.sender.grow(c, int64(len(header)+len(body)))
	c.count(a)
}

func (c *Call) lose(l *connection, cause error) {
	if a := c.awaited(l); a != nil {
		a.Lost = cause
		c.count(a)
	}
}

// count takes an answer that is done, and settles the call if that decides it.
func (c *Call) count(a *Answer) {
	a.awaited = nil
	wasPossible := c.possible()
	if a.Err == nil && a.Lost == nil {
		c.ok++
	} else {
		c.failed++
	}
	if c.ok+c.failed == len(c.answers) {
		c.finished.wake()
	}
	switch {
	case c.settled():
	case c.ok == c.quorum:
		c.verdict.Reply = &c.first.Reply
		c.settle()
	case !c.possible():
		c.verdict.Code = c.agreedCode()
		if c.verdict.Code != codes.OK {
			c.settle()
		} else if wasPossible { // the others get a while to agree with those that made it fail
			time.AfterFunc(c.sender.cfg.Patience, c.Abandon)
		}
	}
}

func (c *Call) possible() bool { return len(c.answers)-c.failed >= c.quorum }

// agreedCode returns the code that a quorum and a majority of the members have given. It
// returns Unavailable if there can be none, and OK if that is still open.
func (c *Call) agreedCode() codes.Code {
	needed, most := max(c.quorum, len(c.answers)/2+1), 0
	votes := make(map[codes.Code]int)
	for _, a := range c.answers {
		code := status.Code(a.Err)
		switch {
		case errors.Is(a.Lost, mcast.ErrClosed) || errors.Is(a.Lost, mcast.ErrFenced):
			return CodeOf(a.Lost)
		case code == codes.OK || code == codes.Unavailable:
			continue
		}
		votes[code]++
		most = max(most, votes[code])
		if most == needed {
			return code
		}
	}
	if pending := len(c.answers) - c.ok - c.failed; most+pending < needed {
		return codes.Unavailable
	}
	return codes.OK
}

// CodeOf returns the code for an error of this package.
func CodeOf(err error) codes.Code {
	switch {
	case errors.Is(err, mcast.ErrClosed):
		return codes.Canceled
	case errors.Is(err, mcast.ErrFenced):
		return codes.Aborted
	case errors.Is(err, ErrTooLarge) && !errors.Is(err, mcast.ErrBehind):
		return codes.ResourceExhausted
	case errors.Is(err, ErrBadQuorum):
		return codes.InvalidArgument
	}
	return codes.Unavailable
}

func (c *Call) settled() bool { return c.settledAt != 0 }

// age is the time since the call was settled, or 0.
func (c *Call) age() time.Duration {
	if !c.settled() {
		return 0
	}
	return now() - c.settledAt
}

func (c *Call) settle() {
	s := c.sender
	c.settledAt = now()
	if c.waited {
		s.waking.Add(1)
	}
	close(c.done)
	if c.polls {
		signal(s.bell)
	}
	if c.number == 0 {
		return
	}
	s.unsettled -= c.cost()
	s.unsettledCalls--
	s.progressed.wake()
	for l := range s.connections {
		if l.owes(c) {
			l.owe(c)
		}
	}
}

// Abandon settles the call without waiting for more answers. The members still get it.
func (c *Call) Abandon() {
	s := c.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.settled() {
		return
	}
	if c.possible() {
		c.verdict.Abandoned = true
	} else {
		c.verdict.Code = codes.Unavailable
	}
	c.settle()
	s.evictLaggards()
}

// Done is closed when the call has its verdict.
func (c *Call) Done() <-chan struct{} { return c.done }

// Wait returns the verdict, and abandons the call if cancel is closed first. It is called once
// if the request Waits.
func (c *Call) Wait(cancel <-chan struct{}) Verdict {
	if c.polls {
		c.poll(cancel)
	}
	if cancel == nil {
		<-c.done
	} else {
		select {
		case <-c.done:
		case <-cancel:
			c.Abandon()
		}
	}
	if s := c.sender; c.waited && s.waking.Add(-1) == 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.advance()
	}
	return c.verdict
}

// Number returns the call's number, or 0 if it was not sent.
func (c *Call) Number() uint64 { return c.number }

// Quorum returns how many members must succeed.
func (c *Call) Quorum() int { return c.quorum }

// Answers returns the answers so far, and a channel that is closed when all are done, or nil if they are.
func (c *Call) Answers() ([]Answer, <-chan struct{}) {
	c.sender.mu.Lock()
	defer c.sender.mu.Unlock()
	if c.ok+c.failed == len(c.answers) {
		return c.answers, nil
	}
	return slices.Clone(c.answers), c.finished.next()
}

package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

var errAllStale = fmt.Errorf("%w, and so have all the others", mcast.ErrBehind)

// begin answers for the members that cannot count toward c, and settles it if too few can.
func (c *Call) begin(quorum *int) error {
	s := c.sender
	if s.life.Err() != nil {
		return context.Cause(s.life)
	}
	c.timeStart()
	up, current := 0, 0
	for _, m := range s.members {
		if m.away() {
			continue
		}
		if err := c.checkLimits(m.connection); err != nil {
			return err
		}
		up++
		if m.stale == nil {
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
	for i, m := range s.members {
		a := &c.answers[i]
		switch a.member = m; {
		case m.away():
			a.Lost = downError{cmp.Or(m.behind, m.cause)}
		case m.stale != nil && !staleCount:
			a.Lost = m.stale
		case !send:
			a.Lost = mcast.ErrNotSent
		default:
			a.awaited = m.connection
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

// awaited returns the answer that is to come on conn, or nil if the call does not wait for one.
func (c *Call) awaited(conn *connection) *Answer {
	for i := range c.answers {
		if c.answers[i].awaited == conn {
			return &c.answers[i]
		}
	}
	return nil
}

func (c *Call) takeReply(conn *connection, header, body []byte) {
	a, stale := c.awaited(conn), conn.member.stale
	switch {
	case a == nil:
		return
	case stale != nil && c.quorum < len(c.answers): // it has become so since the call was made
		c.lose(conn, stale)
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

func (c *Call) lose(conn *connection, cause error) {
	if a := c.awaited(conn); a != nil {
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

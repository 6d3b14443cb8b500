package group

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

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
		channel.Signal(s.pollWake)
	}
	if c.number == 0 {
		return
	}
	s.unsettled -= c.cost()
	s.unsettledCalls--
	s.progressed.wake()
	for conn := range s.connections {
		if conn.owes(c) {
			conn.owe(c)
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

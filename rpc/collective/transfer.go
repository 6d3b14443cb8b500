package collective

import (
	"cmp"
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

// A transfer is this rank's progress through the latest schedule.
type transfer struct {
	signature
	schedule      schedule.Schedule
	in, out       []byte
	send, receive cursor
	// lent has the chunks that links may read, oldest first.
	lent []loan
	// claimed says that the next rank has been told the signature.
	running, claimed bool
	// finished is the number of the last schedule that ran to its end.
	finished uint64
	// sent counts the bytes of all vectors so far.
	sent int64
}

type loan struct {
	to   *peer
	data []byte
}

// A cursor is the first step whose send, or receive, is not complete.
type cursor struct {
	schedule.Step
	index int
	// peer is nil after the last.
	peer *peer
	rest []byte
}

// A claim is a rank's word on what an operation is.
type claim struct {
	signature
	rank int
}

// claim ends the job if two ranks disagree. A peer is at most one operation ahead, since it cannot
// finish one that we have not started.
func (c *Comm) claim(s *signature, rank int) {
	switch first := &c.claims[s.number%2]; {
	case s.number > first.number:
		*first = claim{*s, rank}
	case s.number == first.number && *s != first.signature:
		low, high := *first, claim{*s, rank}
		if low.rank > high.rank {
			low, high = high, low
		}
		c.fail(high.rank, mismatched, fmt.Sprintf("it called %s, and rank %d called %s", high.describe(), low.rank, low.describe()))
	}
}

func (c *Comm) start(call *call, plan schedule.Plan) {
	number := c.number + 1
	c.signature, c.number = call.signature, number
	if c.departed != nil {
		c.lose(c.departed)
	}
	c.claim(&c.signature, c.rank)
	if c.failure != nil {
		return
	}
	c.schedule, c.in, c.out, c.running, c.claimed = schedule.New(plan), call.in, call.out, true, false
	c.done.Store(false)
	c.seek(&c.send, 0)
	c.seek(&c.receive, 0)
	c.advance()
}

// seek moves the cursor of sends, or that of receives, to the first step from i on that has one.
func (c *Comm) seek(at *cursor, i int) {
	for ; i < c.schedule.Steps; i++ {
		at.Step = c.schedule.Step(c.rank, i)
		rank, vector, r := at.From, c.out, at.Receive
		if at == &c.send {
			rank, vector, r = at.To, c.in, at.Send
		}
		if rank != schedule.None {
			at.index, at.peer, at.rest = i, c.peers[rank], vector[r.Start*c.typ.Size():r.End*c.typ.Size()]
			return
		}
	}
	*at = cursor{index: i}
}

// advance does all that the schedule now allows.
func (c *Comm) advance() {
	for c.running {
		switch from := c.receive.peer; {
		case c.sendNext():
		case from != nil && c.expects(from) && from.useArrival():
		case from != nil && from.cause != nil && c.expects(from):
			c.lose(from)
		case from == nil && c.send.peer == nil && len(c.lent) == 0:
			c.finished = c.number
			c.halt()
		default:
			return
		}
	}
}

func (c *Comm) halt() {
	c.running, c.in, c.out, c.send, c.receive = false, nil, nil, cursor{}, cursor{}
	c.done.Store(true)
	if c.parked {
		c.notify()
	}
}

// maySend reports whether the next send has the receives that it waits for.
func (c *Comm) maySend() bool {
	return c.send.peer != nil && c.receive.index > c.send.index-c.schedule.Window
}

func (c *Comm) sendNext() bool {
	if !c.maySend() {
		return false
	}
	s := &c.send
	if s.peer.cause != nil {
		c.lose(s.peer)
		return true
	}
	n, ok := s.peer.writeData(s.rest)
	c.sent, s.rest = c.sent+int64(n), s.rest[n:]
	if ok && len(s.rest) == 0 {
		c.seek(s, s.index+1)
	}
	return ok
}

// expects reports whether the next data of p can be used now.
func (c *Comm) expects(p *peer) bool {
	r := &c.receive
	if r.peer != p {
		return false
	}
	// Only a swap receives where it sends. All-to-all swaps between two vectors.
	swaps := r.To == r.From && r.Send.Overlaps(r.Receive) && c.operation != schedule.AllToAll
	return (!swaps || c.send.index > r.index) && c.readerOf(r.rest) == nil
}

// readerOf returns a peer whose link may yet read some of memory, or nil. A link can resend what has
// arrived, and so may still be reading a part whose sum has come back.
func (c *Comm) readerOf(memory []byte) *peer {
	for _, l := range c.lent {
		if heap.Overlap(l.data, memory) {
			return l.to
		}
	}
	return nil
}

// use takes the next size bytes of the current receive. data is nil if they are in place.
func (c *Comm) use(p *peer, data []byte, size int) {
	r := &c.receive
	if size > len(r.rest) || size%c.typ.Size() != 0 {
		c.fail(p.rank, lost, violation("it sent %d bytes where %d were due", size, len(r.rest)).Error())
		return
	}
	if r.Reduce {
		reduce.Into(r.rest, data, c.typ, c.op)
	} else {
		copy(r.rest, data)
	}
	p.repay(size)
	r.rest = r.rest[size:]
	if len(r.rest) == 0 {
		c.seek(r, r.index+1)
	}
}

// awaited returns a peer that holds up the running schedule.
func (c *Comm) awaited() *peer {
	switch {
	case c.maySend():
		return c.send.peer // it owes credit
	case c.receive.peer != nil:
		return cmp.Or(c.readerOf(c.receive.rest), c.receive.peer)
	case len(c.lent) > 0:
		return c.lent[0].to
	}
	return nil
}

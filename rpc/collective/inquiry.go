package collective

import (
	"fmt"
	"time"
)

// answerTimeout is how long a rank may take over an inquiry. Its links are polled even while it
// makes no call, so one that takes longer is stopped or cut off. The other waits of a call that
// has failed are twice as long. Tests change it, so that their verdicts do not depend on load.
var answerTimeout = 250 * time.Millisecond

// An inquiry looks for the rank that made another miss its deadline. Each rank passes it to the
// one that it waits for itself.
type inquiry struct {
	// By missed its deadline in the schedule of this number, which is part of Call.
	By     int    `json:"by"`
	Number uint64 `json:"number"`
	Call   string `json:"call"`
	Hops   int    `json:"hops"`
	// All is set if By waits for a switch, and so for no rank in particular. Rank 0 then asks
	// every rank, and one that does not answer ends the job with a failure of this kind.
	All failureKind `json:"all,omitempty"`
}

// findDelay returns when the job has ended with that rank's name, or none was found in time.
func (c *Comm) findDelay(all failureKind) {
	c.mu.Lock()
	c.inquire(inquiry{By: c.rank, Number: c.number, Call: c.describe(), All: all})
	c.mu.Unlock()
	select {
	case <-c.ended:
	case <-time.After(2 * c.cfg.answerTimeout):
	}
}

func (c *Comm) inquire(q inquiry) {
	when := fmt.Sprintf("when the deadline of rank %d passed in %s", q.By, q.Call)
	switch {
	case c.failure != nil:
	case q.All != "":
		c.askAll(q)
	case c.number < q.Number:
		c.fail(c.rank, late, "it had not made its call "+when)
	case c.number > q.Number || !c.running || q.Hops > c.size:
		c.fail(q.By, late, fmt.Sprintf("its deadline passed in %s, which was making progress", q.Call))
	default:
		c.ask(c.awaited(), q, late, when)
	}
}

func (c *Comm) askAll(q inquiry) {
	when := fmt.Sprintf("when rank %d gave up waiting for the switch in %s", q.By, q.Call)
	switch {
	case c.rank != 0 && q.Hops == 0:
		c.ask(c.peers[0], q, q.All, when)
	case c.rank == 0 && !c.askedAll:
		c.askedAll = true
		for _, p := range c.peers {
			c.ask(p, q, q.All, when)
		}
	}
}

// ask passes an inquiry on, and ends the job unless p answers, or has finished the call and left.
func (c *Comm) ask(p *peer, q inquiry, kind failureKind, when string) {
	q.Hops++
	p.writeNote(note{Inquiry: &q})
	p.asked = true
	time.AfterFunc(p.answerTimeout, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if p.asked && p.finished < q.Number {
			c.fail(p.rank, kind, "it did not answer "+when+"; it is stopped or cut off")
		}
	})
}

package collective

import (
	"fmt"
	"time"
)

// answerTimeout is how long a rank may take over an inquiry. Its links are polled even while it
// makes no call, so one that takes longer is stopped or cut off.
const answerTimeout = 250 * time.Millisecond

// An inquiry looks for the rank that made another miss its deadline. Each rank passes it to the
// one that it waits for itself.
type inquiry struct {
	// By missed its deadline in the schedule of this number, which is part of Call.
	By     int    `json:"by"`
	Number uint64 `json:"number"`
	Call   string `json:"call"`
	Hops   int    `json:"hops"`
}

// findDelay returns when the job has ended with that rank's name, or none was found in time.
func (c *Comm) findDelay() {
	c.mu.Lock()
	c.inquire(inquiry{By: c.rank, Number: c.number, Call: c.describe()})
	c.mu.Unlock()
	select {
	case <-c.ended:
	case <-time.After(2 * answerTimeout):
	}
}

func (c *Comm) inquire(q inquiry) {
	when := fmt.Sprintf("when the deadline of rank %d passed in %s", q.By, q.Call)
	switch {
	case c.failure != nil:
	case c.number < q.Number:
		c.fail(c.rank, late, "it had not made its call "+when)
	case c.number > q.Number || !c.running || q.Hops > c.size:
		c.fail(q.By, late, fmt.Sprintf("its deadline passed in %s, which was making progress", q.Call))
	default:
		p := c.awaited()
		q.Hops++
		p.writeNote(note{Inquiry: &q})
		p.asked = true
		time.AfterFunc(answerTimeout, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if p.asked {
				c.fail(p.rank, late, "it did not answer "+when+"; it is stopped or cut off")
			}
		})
	}
}

package collective

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// closeLinger is how long a rank that leaves waits for the peers to close their links, which shows
// that they have all that it has sent. Tests change it, as they do answerTimeout.
var closeLinger = 10 * time.Second

// Close leaves the job. It waits up to 10 s until the other ranks have all that this one has sent,
// so a process must call it before it exits, even after an error. Otherwise their last operation may
// fail, or their error may name this rank. An operation that this rank has not finished fails at
// every rank, with [ErrClosed].
func (c *Comm) Close() error {
	c.mu.Lock()
	if c.busy.Load() {
		c.fail(c.rank, left, "it closed its Comm during a call")
	}
	c.end(&Error{c.rank, left, errLeft.Error()}, note{Finished: &c.finished})
	c.mu.Unlock()
	<-c.ended
	c.lingering.Wait()
	return nil
}

// fail ends the job, unless it has ended. Each rank passes the cause on to all its peers.
func (c *Comm) fail(rank int, kind failureKind, text string) {
	text = text[:min(len(text), maxNote/8)] // escaping can make it six times longer
	cause := &Error{rank, kind, text}
	c.end(cause, cause.note())
}

// end sends every peer a last note, and closes each link once the peer has.
func (c *Comm) end(cause *Error, last note) {
	if c.failure != nil {
		return
	}
	c.failure = cause
	c.halt()
	c.notify()
	var using sync.WaitGroup
	for _, p := range c.peers {
		p.writeNote(last)
		using.Add(1)
		brief, long := time.After(2*p.answerTimeout), time.After(closeLinger)
		c.lingering.Go(func() {
			// A peer that is slow to hear would blame this rank if its link closed. So that stays open
			// after the failed call has returned, unless the peer is the one at fault.
			if p.endsBefore(brief) || p.rank == cause.Rank || !p.detach() {
				p.close()
				using.Done()
				return
			}
			using.Done()
			p.endsBefore(long)
			p.close()
		})
	}
	go func() {
		using.Wait()
		c.shutDown()
	}()
}

// shutDown must wait until the peers have had time to hear. A rank that dialled this one earlier
// and was turned away would blame it, before it heard the true cause.
func (c *Comm) shutDown() {
	c.stop()
	_ = c.listener.Close() // nothing was written to it
	c.workers.Wait()
	c.loop.Close()
	close(c.ended)
}

// abort ends the job by this rank's fault, unless it has ended, and returns why it has. By then
// no link uses the caller's memory.
func (c *Comm) abort(kind failureKind, text string) error { return c.blame(c.rank, kind, text) }

func (c *Comm) blame(rank int, kind failureKind, text string) error {
	c.mu.Lock()
	c.fail(rank, kind, text)
	c.mu.Unlock()
	<-c.ended
	return c.failure
}

// giveUp is abort for a context that has ended.
func (c *Comm) giveUp(ctx context.Context, when string) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return c.abort(late, "its deadline passed "+when)
	}
	return c.abort(canceled, "its context was canceled "+when)
}

// checkDeparture records it if a peer sends no more. That fails an operation only once it needs
// the peer, which may have done its part.
func (c *Comm) checkDeparture(p *peer) {
	if p.cause == nil || p.unanswered || !p.admitted() {
		return
	}
	if c.departed == nil || p.finished < c.departed.finished {
		c.departed = p
	}
	if p.finished > 0 && p.finished < c.number {
		c.lose(p)
	}
	c.advance()
	c.notify()
}

// lose ends the job for want of a peer that has departed.
func (c *Comm) lose(p *peer) {
	if p.finished > 0 {
		c.fail(p.rank, left, "it closed its Comm, and another rank called "+c.describe())
	} else {
		c.fail(p.rank, lost, fmt.Sprintf("it died or cannot be reached; rank %d lost its link: %v", c.rank, p.cause))
	}
}

// hear acts on a note of a rank. An error ends the link.
func (c *Comm) hear(p *peer, n *note) error {
	switch {
	case n.Failure != nil:
		if n.Failure.Kind == late {
			c.blameAbsent(p.rank)
		}
		c.fail(n.Failure.Rank, n.Failure.Kind, n.Failure.Text)
		return c.failure
	case n.Finished != nil:
		p.finished = *n.Finished
		return p.leaving()
	case n.Inquiry != nil:
		p.writeNote(note{Alive: true})
		c.inquire(*n.Inquiry)
	default:
		p.asked = false
	}
	return nil
}

package group

import (
	"context"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
)

// serveNotes is the handler of the stream of notes. It finishes that stream without waiting for
// any call to return, since closing a server waits for it.
func (r *Receiver) serveNotes() {
	r.skipOpening(&r.notes)
	for r.life.Err() == nil {
		if err := r.serveNote(); err != nil {
			r.end(err)
		}
	}
	r.leaveFeed()
	r.dropFed()
	r.finish(&r.notes)
	if r.hasTurn {
		r.workers.Wait()
		<-r.history.turn
	}
	if r.history != nil {
		r.host.Server.leave(r, r.history)
	}
}

func (r *Receiver) serveNote() error {
	var received core.Received
	if err := r.notes.Recv(&received, r.life.Done()); err != nil {
		return err
	}
	n, err := parseNote(received.Header)
	received.Buffer.Release()
	if err != nil {
		return err
	}
	answer, err := r.act(&n)
	if err != nil || n.ID == 0 {
		return err
	}
	answer.ID = n.ID
	return r.notes.Send(answer.message(), false, r.life.Done()) // which waits while the sender does not read
}

// act returns the answer to a note, or the error with which the connection ends.
func (r *Receiver) act(n *note) (answer note, err error) {
	switch started := r.membership.First != 0; {
	case r.life.Err() != nil:
		return answer, context.Cause(r.life)
	case n.Kind == notePromised:
		return r.host.Server.promised(n.Name), nil
	case n.Kind == noteHello && r.history == nil:
		return r.greet(n)
	case n.Kind == noteStart && r.history != nil && !started:
		return r.start(n)
	case n.Kind == noteHello || n.Kind == noteStart || !started:
		return answer, violation("its notes are out of order")
	case n.Kind == noteEarlier:
		if r.compare(n.Earlier) {
			err = r.notes.Send(note{Kind: noteStale}.message(), false, r.life.Done())
		}
	case n.Kind == noteComplete:
		err = r.history.save(Promise{r.hello.Term, true})
	case n.Kind == noteStale:
		r.history.update(func(p *progress) { p.stale = true })
	case n.Kind == noteExcused:
		r.history.update(func(p *progress) { p.excuse(n.Position) })
	case n.Kind == noteSkip:
		r.skip(n.Position)
	default:
		answer = r.actOnFeed(n)
	}
	return answer, err
}

// greet reports the position, once the calls of the group's last connection have returned.
func (r *Receiver) greet(hello *note) (report note, err error) {
	switch hello.Name {
	case "":
		hello.Term = 0
	case r.host.Claimed:
		hello.Targets, hello.Commutative = 0, false
	default:
		return report, violation("it has not claimed the name %q", hello.Name)
	}
	r.hello = note{
		Sender: hello.Sender, Member: hello.Member, Epoch: hello.Epoch, Name: hello.Name, Term: hello.Term, Won: hello.Won,
		Targets: hello.Targets, Commutative: hello.Commutative,
	}
	if r.history, err = r.host.Server.enter(r, &r.hello); err != nil {
		return report, err
	}
	select {
	case r.history.turn <- struct{}{}:
		r.hasTurn = true
	case <-r.life.Done():
		return report, context.Cause(r.life)
	}
	report, err = r.history.report(&r.hello)
	if hello.Targets != 0 {
		report.Earlier, report.Outcomes = r.host.Server.marks(hello.Targets)
	}
	return report, err
}

// start lets the calls run from where the sender says.
func (r *Receiver) start(n *note) (answer note, err error) {
	if err := r.history.save(Promise{r.hello.Term, n.Complete}); err != nil {
		return answer, err
	}
	r.history.update(func(p *progress) {
		next := progress{sender: r.hello.Sender, position: n.Position, last: n.Last, failedAfter: n.Position, stale: n.Stale}
		// They outlast a new writer that makes no call, since that may not have reached every member.
		if reconnected := p.sender == next.sender && p.position == next.position; !n.Admitted && (reconnected || p.last == next.last) {
			next.keepFailures(p)
		}
		*p = next
	})
	if n.Admitted {
		r.host.Server.adopt(r.hello.Targets, n.Earlier)
	}
	r.membership = transports.Membership{Name: r.hello.Name, Term: r.hello.Term, Sender: r.hello.Sender, Epoch: r.hello.Epoch, First: min(n.Since, n.Position) + 1}
	answer.Stale = r.compare(n.Earlier)
	r.mu.Lock()
	r.next = n.Position + 1
	r.mu.Unlock()
	close(r.started)
	return answer, nil
}

// compare reports whether the server lacks calls of earlier senders, and tells its handlers.
func (r *Receiver) compare(earlier []mark) (stale bool) {
	membership, lacking := r.membership, r.host.Server.lacking(earlier)
	membership.First += lacking
	r.host.Join(membership)
	if lacking > 0 {
		r.history.update(func(p *progress) { p.stale = true })
	}
	return lacking > 0
}

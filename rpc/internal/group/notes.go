package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

var errSilent = errors.New("it did not answer")

func (l *connection) say(n note) {
	l.notes.Queue(n.message())
	l.conn.Wake()
}

// ask returns the answer to a question. It takes the sender's mu.
func (l *connection) ask(ctx context.Context, question note) (answer note, err error) {
	s, answered, began := l.sender, make(chan note, 1), now()
	s.mu.Lock()
	l.asked++
	question.ID, l.open[l.asked] = l.asked, answered
	l.say(question)
	s.mu.Unlock()
	select {
	case answer = <-answered:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-l.life.Done():
		err = context.Cause(l.life)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(l.open, question.ID)
	if err == nil {
		l.rtt = min(l.rtt, now()-began)
	}
	return answer, err
}

// askAll asks several members at once. It returns their answers, and why any failed or gave none.
func askAll(ctx context.Context, connections []*connection, wait time.Duration, question func(i int) note) ([]note, failures) {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("%w in %v", errSilent, wait))
	defer cancel()
	answers, errs := make([]note, len(connections)), make([]error, len(connections))
	var asking sync.WaitGroup
	for i, l := range connections {
		asking.Go(func() { answers[i], errs[i] = l.ask(ctx, question(i)) })
	}
	asking.Wait()
	failed := failures{}
	for i, l := range connections {
		if errs[i] != nil {
			failed[l] = errs[i]
		} else if answers[i].Error != "" {
			failed[l] = errors.New(answers[i].Error)
		}
	}
	return answers, failed
}

func (l *connection) takeNotes() {
	var r core.Received
	for l.life.Err() == nil && l.notes.TryRecv(&r, l) {
		if err := l.receiveNote(&r); err != nil {
			l.sender.down(l, err)
		}
	}
}

// endOf says why a member has ended a stream with this message.
func endOf(r *core.Received) error {
	switch n, err := parseNote(r.Header); {
	case err != nil || n.Kind != noteRefused:
		return violation("it closed a stream")
	case n.Fenced:
		return fencedError(n.Error)
	default:
		return errors.New(n.Error)
	}
}

// A fencedError is a member's word that a newer writer has taken over.
type fencedError string

func (e fencedError) Error() string { return string(e) }
func (fencedError) Unwrap() error   { return mcast.ErrFenced }

func (l *connection) receiveNote(r *core.Received) error {
	s := l.sender
	if r.End {
		return endOf(r)
	}
	switch n, err := parseNote(r.Header); {
	case err != nil:
		return err
	case l.open[n.ID] != nil:
		l.open[n.ID] <- n
		delete(l.open, n.ID)
	case n.Kind == noteStale && l.member.connection == l:
		s.markStale(l.member, errLacksEarlier)
	case n.Kind == noteFailed: // the sender may have given the feed up already, without knowing whose failure it was
		s.expel(l, errors.New(n.Error))
	}
	return nil
}

// failures say what went wrong with some members.
type failures map[*connection]error

func (f failures) has(l *connection) bool { return f[l] != nil }

func (f failures) Error() string {
	var errs []string
	for l, err := range f {
		errs = append(errs, fmt.Sprintf("%s: %v", l.member.target, err))
	}
	slices.Sort(errs)
	return strings.Join(errs, "; ")
}

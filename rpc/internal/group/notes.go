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

func (conn *connection) say(n note) {
	conn.notes.Queue(n.message())
	conn.core.Wake()
}

// inform tells a member what it is to report to the next sender. Flush waits for the answer, since
// a member drops the notes of a connection that has ended.
func (conn *connection) inform(n note) {
	conn.asked++
	n.ID, conn.informing = conn.asked, conn.asked
	conn.say(n)
}

// ask returns the answer to a question. It takes the sender's mu.
func (conn *connection) ask(ctx context.Context, question note) (answer note, err error) {
	s, answered, began := conn.sender, make(chan note, 1), now()
	s.mu.Lock()
	conn.asked++
	question.ID, conn.open[conn.asked] = conn.asked, answered
	conn.say(question)
	s.mu.Unlock()
	select {
	case answer = <-answered:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-conn.life.Done():
		err = context.Cause(conn.life)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(conn.open, question.ID)
	if err == nil {
		conn.rtt = min(conn.rtt, now()-began)
	}
	return answer, err
}

// askAll asks several members at once. It returns their answers, and why any failed or gave none.
func askAll(ctx context.Context, connections []*connection, wait time.Duration, question func(i int) note) ([]note, failures) {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("%w in %v", errSilent, wait))
	defer cancel()
	answers, errs := make([]note, len(connections)), make([]error, len(connections))
	var asking sync.WaitGroup
	for i, conn := range connections {
		asking.Go(func() { answers[i], errs[i] = conn.ask(ctx, question(i)) })
	}
	asking.Wait()
	failed := failures{}
	for i, conn := range connections {
		if errs[i] != nil {
			failed[conn] = errs[i]
		} else if answers[i].Error != "" {
			failed[conn] = errors.New(answers[i].Error)
		}
	}
	return answers, failed
}

func (conn *connection) takeNotes() {
	var r core.Received
	for conn.life.Err() == nil && conn.notes.TryRecv(&r, conn) {
		if err := conn.receiveNote(&r); err != nil {
			conn.sender.down(conn, err)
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

func (conn *connection) receiveNote(r *core.Received) error {
	s := conn.sender
	if r.End {
		return endOf(r)
	}
	switch n, err := parseNote(r.Header); {
	case err != nil:
		return err
	case conn.open[n.ID] != nil:
		conn.open[n.ID] <- n
		delete(conn.open, n.ID)
	case n.Kind == "" && n.ID == conn.informing:
		conn.informing = 0
		s.progressed.wake()
	case n.Kind == noteStale && conn.member.connection == conn:
		s.markStale(conn.member, errLacksEarlier)
	case n.Kind == noteFailed: // the sender may have given the feed up already, without knowing whose failure it was
		s.expel(conn, errors.New(n.Error))
	}
	return nil
}

// failures say what went wrong with some members.
type failures map[*connection]error

func (f failures) has(conn *connection) bool { return f[conn] != nil }

func (f failures) Error() string {
	var errs []string
	for conn, err := range f {
		errs = append(errs, fmt.Sprintf("%s: %v", conn.member.target, err))
	}
	slices.Sort(errs)
	return strings.Join(errs, "; ")
}

package group

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A member that loses its disk forgets its promises, so an older writer could count it although a
// newer one has done so. Both writers therefore confirm their terms. The newer does so after it
// has the promises, which shows that a majority held them all at one moment. The older does so
// before it starts a member that may have forgotten, and then meets another of that majority.

// confirmTerm asks members which term they follow. It succeeds once so many complete ones have named
// the sender's term, or once all of the group's members have answered, since nobody is then left to
// know of a newer one. It is called under mu, which it releases while it waits.
func (s *Sender) confirmTerm(ctx context.Context, members []*member, needed int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, joinTimeout, errSilent)
	defer cancel()
	type result struct {
		note
		err error
	}
	results, everyone := make(chan result, len(members)), len(members) == len(s.members)
	for _, m := range members {
		latest := m.latest
		s.workers.Go(func() {
			answer, err := s.askTerm(ctx, m, latest)
			if err != nil {
				err = fmt.Errorf("%s: %w", m.target, err)
			}
			results <- result{answer, err}
		})
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	var errs []error
	for range members {
		switch r := <-results; {
		case r.err != nil:
			errs = append(errs, r.err)
		case r.Term > s.term:
			return errFenced(r.Term)
		case r.Term == s.term && r.Complete:
			needed--
		}
		if needed == 0 {
			return nil
		}
	}
	if everyone && len(errs) == 0 {
		return nil
	}
	return errors.Join(fmt.Errorf("%w: a newer writer is ruled out only if all members answer, or %d more that have kept their state", mcast.ErrDown, needed), errors.Join(errs...))
}

// askTerm uses a member's latest connection, or else one of its own: a member that waits to be
// admitted has none.
func (s *Sender) askTerm(ctx context.Context, m *member, latest *connection) (note, error) {
	question := note{Kind: notePromised, Name: s.cfg.Name}
	if latest != nil && latest.life.Err() == nil {
		answer, err := latest.ask(ctx, question)
		if err == nil || ctx.Err() != nil {
			return answer, err
		}
	}
	conn, err := s.dial(ctx, m)
	if err != nil {
		return note{}, err
	}
	defer conn.close()
	return conn.ask(ctx, question)
}

// confirmTakeover confirms the term with the members that have promised it. That also serves for
// starting each of them, since they were connected before it.
func (s *Sender) confirmTakeover(ctx context.Context, promisers []*member) error {
	for _, m := range promisers {
		m.latest.confirmed = true
	}
	return s.confirmTerm(ctx, promisers, len(s.members)/2+1)
}

// confirmStart confirms the term if the member may have forgotten a promise. A server that
// remembers some writer's calls has been through this.
func (conn *connection) confirmStart() error {
	s, report := conn.sender, &conn.member.report
	if !conn.incomplete || conn.confirmed || report.Known || report.Error != "" {
		return nil
	}
	// So many of the others include one of any majority.
	err := s.confirmTerm(conn.life, slices.Clone(s.members), len(s.members)-len(s.members)/2)
	if conn.life.Err() != nil {
		return context.Cause(conn.life)
	}
	return err
}

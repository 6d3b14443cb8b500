package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// startFeeding makes the first attempt at a feed, and keeps one up from then on.
func (s *Sender) startFeeding(ctx context.Context) error {
	// Where the user named the mode, patience is all that is left.
	wait := s.cfg.Patience
	if s.cfg.Mode != mcast.Auto {
		wait *= 10
	}
	t, err := s.build(ctx, wait)
	if err != nil && s.cfg.Mode != mcast.Auto {
		return err
	}
	s.workers.Go(func() { s.keepFeeding(t) })
	return nil
}

// keepFeeding replaces each feed that is dropped, starting with t, which may be nil.
func (s *Sender) keepFeeding(t *sharedFeed) {
	// A feed that has worked probably will again, and a switch is there to be used.
	// Multicast that has never worked probably never will.
	const least = 20 * time.Millisecond
	afterDrop, afterFailure := newBackoff(least, time.Second), newBackoff(least, 30*time.Second)
	if s.cfg.Switch != "" {
		afterFailure.MaxInterval = 2 * time.Second
	}
	for {
		if started := time.Now(); t != nil {
			s.keep(t)
			afterFailure.Reset()
			sleep(s.life, waitAfter(afterDrop, time.Since(started)))
		} else {
			s.rest(afterFailure.NextBackOff())
		}
		if s.life.Err() != nil {
			return
		}
		t, _ = s.build(s.life, s.cfg.Patience) // Status has the cause
	}
}

// rest waits after a failure. A change among the members is a reason to try sooner.
func (s *Sender) rest(d time.Duration) {
	const soonest = 100 * time.Millisecond
	if sleep(s.life, min(d, soonest)) {
		select {
		case <-time.After(d - soonest):
		case <-s.stirred:
		case <-s.life.Done():
		}
	}
}

// keep watches over the feed until it is dropped, and then frees it.
func (s *Sender) keep(t *sharedFeed) {
	defer t.close()
	for {
		var cause error
		var again <-chan time.Time
		s.mu.Lock()
		for _, l := range s.candidates() {
			if !l.shared {
				again = time.After(max(s.cfg.Patience, time.Until(l.member.shunnedUntil)/8))
				if l.fit() {
					s.dropFeed(fmt.Errorf("the feed is being made anew, to take in %s", l.member.target))
				}
			}
		}
		s.mu.Unlock()
		select {
		case <-t.dropped:
			return
		case cause = <-t.end.Failed():
		case <-again:
		case <-s.stirred:
		}
		if cause != nil {
			s.mu.Lock()
			s.dropFeed(cause)
			s.mu.Unlock()
		}
	}
}

// candidates returns, under mu, the connections that a feed is worth trying for. Where
// the user left the choice open, that leaves out those on which UDP is not in use.
func (s *Sender) candidates() (connections []*connection) {
	for l := range s.connections {
		if !l.draining() && (s.cfg.Mode != mcast.Auto || !onlyTCP(l.info)) {
			connections = append(connections, l)
		}
	}
	return connections
}

// build puts a feed in use, in the best mode that works and for as many members
// as it works for. They have wait to answer.
func (s *Sender) build(ctx context.Context, wait time.Duration) (*sharedFeed, error) {
	modes, least := []mcast.Mode{s.cfg.Mode}, 1
	if s.cfg.Mode == mcast.Auto {
		modes, least = []mcast.Mode{mcast.Switched, mcast.Multicast}, 2
		if s.cfg.Switch == "" {
			modes = modes[1:]
		}
	}
	s.mu.Lock()
	fit := slices.DeleteFunc(s.candidates(), func(l *connection) bool { return !l.fit() })
	s.mu.Unlock()
	var skipped []transports.Skip
	for _, mode := range modes {
		left := refusals{}
		err := errors.New("too few members are up, keep up and are reached over UDP or RDMA")
		for connections := fit; len(connections) >= least; connections = slices.DeleteFunc(slices.Clone(fit), left.has) {
			d := &feedSetup{Sender: s, wait: wait, feed: &sharedFeed{
				id: random64(), mode: mode, connections: connections, skipped: skipped,
				answers: make(chan answer, 4*len(connections)), dropped: make(chan struct{}),
			}}
			err = d.run(ctx, left)
			if err == nil {
				return d.feed, nil
			}
			var some refusals
			if !errors.As(err, &some) {
				break
			}
			maps.Copy(left, some)
		}
		skipped = append(skipped, transports.Skip{Transport: string(mode), Cause: err})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fallBack(skipped...)
	return nil, s.cause
}

// refusals say why a feed does not work for some members.
type refusals map[*connection]error

func (r refusals) has(l *connection) bool { return r[l] != nil }

func (r refusals) Error() string {
	var errs []string
	for l, err := range r {
		errs = append(errs, fmt.Sprintf("%s: %v", l.member.target, err))
	}
	slices.Sort(errs)
	return strings.Join(errs, "; ")
}

// onlyTCP reports whether a member's target asks for TCP, and so for no UDP either.
func onlyTCP(info transports.Info) bool { return info.Transport == "tcp" && len(info.Skipped) == 0 }

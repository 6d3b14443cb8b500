package group

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const (
	// After trouble a group fans out for fanOutSpell, which shows who keeps up.
	fanOutSpell = 50 * time.Millisecond
	// A member for which a feed cannot be set up is left out for retryPatiences times the patience,
	// since each attempt to take it in interrupts the others' feed.
	retryPatiences = 20
)

// startFeeding makes the first attempt at a feed, and keeps one up from then on.
func (s *Sender) startFeeding(ctx context.Context) error {
	// Where the user named the mode, patience is all that is left.
	wait := s.cfg.Patience
	if s.cfg.Mode != mcast.Auto {
		wait *= 10
	}
	f, err := s.build(ctx, wait)
	if err != nil && s.cfg.Mode != mcast.Auto {
		return err
	}
	s.workers.Go(func() { s.keepFeeding(f) })
	return nil
}

// keepFeeding replaces each feed that is given up, starting with f, which may be nil.
func (s *Sender) keepFeeding(f *feed) {
	// Multicast that has never worked probably never will. A switch or a chain is there to be used.
	retry := newBackoff(fanOutSpell, 30*time.Second)
	if s.cfg.Switch != "" || s.cfg.Mode == mcast.Chain {
		retry.MaxInterval = 2 * time.Second
	}
	for {
		if f == nil {
			s.rest(retry.NextBackOff())
		} else {
			trouble := s.watch(f)
			f.close()
			retry.Reset()
			if trouble {
				sleep(s.life, fanOutSpell)
			}
		}
		if s.life.Err() != nil {
			return
		}
		f, _ = s.build(s.life, s.cfg.Patience) // Status has the cause
	}
}

// rest waits after a failure. A change among the members is a reason to try sooner.
func (s *Sender) rest(d time.Duration) {
	sleep(s.life, fanOutSpell)
	select {
	case <-time.After(d):
	case <-s.feedWake:
	case <-s.life.Done():
	}
}

// candidates returns, under mu, the connections that a feed is worth trying for. Where the user
// left the choice open, that leaves out members whose targets ask for TCP, and so for no UDP
// either. Multicast is also no match for shared memory.
func (s *Sender) candidates() (connections []*connection) {
	for conn := range s.connections {
		onlyTCP := conn.info.Transport == "tcp" && len(conn.info.Skipped) == 0
		unwanted := s.cfg.Mode == mcast.Auto && (onlyTCP || conn.info.Transport == "shm" && s.cfg.Switch == "")
		if !conn.draining() && !unwanted {
			connections = append(connections, conn)
		}
	}
	return connections
}

// build puts a feed in use, in the best mode that works and for as many members
// as it works for. They have wait to answer.
func (s *Sender) build(ctx context.Context, wait time.Duration) (*feed, error) {
	modes, least := []mcast.Mode{s.cfg.Mode}, 1
	if s.cfg.Mode == mcast.Auto {
		modes, least = []mcast.Mode{mcast.Switched, mcast.Multicast}, 2
		if s.cfg.Switch == "" {
			modes = modes[1:]
		}
	}
	s.mu.Lock()
	fit := slices.DeleteFunc(s.candidates(), func(conn *connection) bool { return !conn.fit() })
	s.mu.Unlock()
	var skipped []transports.Skip
	for _, mode := range modes {
		left := failures{}
		err := errors.New("too few members are up, keep up and are reached in a way that a feed improves on")
		for connections := fit; len(connections) >= least; connections = slices.DeleteFunc(slices.Clone(fit), left.has) {
			f := &feed{id: random64() | 1, mode: mode, connections: connections}
			f.way.info = transports.Info{Transport: string(mode), Skipped: skipped}
			err = setup{s, f, wait}.run(ctx)
			if err == nil {
				err = s.activate(f, left)
			}
			if err == nil {
				return f, nil
			}
			f.close()
			some, ok := errors.AsType[failures](err)
			if !ok || ctx.Err() != nil {
				break
			}
			maps.Copy(left, some)
		}
		skipped = append(skipped, transports.Skip{Transport: string(mode), Cause: err})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, context.Cause(s.life)
	}
	s.fallBack(skipped...)
	return nil, s.cause
}

// activate puts a feed in use, without the members that were left out.
func (s *Sender) activate(f *feed, left failures) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range f.connections {
		if conn.member.connection != conn || conn.draining() {
			return failures{conn: errSilent}
		}
	}
	for conn, cause := range left {
		if errors.Is(cause, errSilent) || conn.life.Err() != nil {
			conn.holdOff(s.cfg.Patience, cause)
		} else {
			conn.holdOff(retryPatiences*s.cfg.Patience, cause)
		}
	}
	for _, conn := range f.connections {
		conn.shared = true
	}
	s.feed, f.next, s.cause = f, s.next, causeOf(f.way.info.Skipped)
	s.setWay(f.way)
	s.announce()
	return nil
}

package group

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// dialGrace is how long Dial waits for the other members once one has joined.
const dialGrace = 3 * time.Second

// Config describes the sending end of a group.
type Config struct {
	Policy
	// Dial makes the connection to a member.
	Dial func(ctx context.Context, target string) (*core.Conn, *observe.Link, error)
	// Opening returns the header that opens a stream of a method.
	Opening func(method string) []byte
	// Options choose a feed's controller, traffic class, port and GID, and how long its switch
	// may be silent.
	Options transports.Options
	// Transports replace registered ones. A feed runs on their devices.
	Transports []transports.Transport
	// Outcome reads the header of a reply.
	Outcome func(header []byte) Outcome
	// Logger hears of members that leave and rejoin. Nil means slog's default.
	Logger *slog.Logger
}

// A Sender is the sending end of a group. It is safe for concurrent use.
type Sender struct {
	cfg Config
	// id is random, and name is the same for all senders to the same targets.
	id, name uint64
	events   eventLog
	// life ends with Close, and workers with it.
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	// stirred asks for another look at who could share a feed.
	stirred chan struct{}

	mu      sync.Mutex
	members []*member
	// former has the removed members, so that one which is added again goes on
	// to its next epoch.
	former map[string]*member
	// log has the calls that some member has yet to answer or may have replayed, up to the
	// number next.
	log  ring.Queue[*Call]
	next uint64
	// lastRun is the number of the last call that some member has run.
	lastRun uint64
	// earlier has the furthest that any member got with each earlier sender.
	earlier []mark
	// cost is that of all calls so far.
	cost int64

	// feed is the feed in use, if any, and cause says why there is no better one.
	feed  *sharedFeed
	cause error
	way   *observe.Link
	// feedSetup is the feed that is being set up.
	feedSetup *sharedFeed

	ticker  *time.Timer
	ticking bool
	// changed is closed and replaced when the status changes, and answered, if
	// anyone has made it, when the members that are up have answered every call.
	changed, answered chan struct{}
}

// Dial connects to the members, and fails only if none can be reached, or if the
// mode was named and does not work. The context bounds the set-up alone.
func Dial(ctx context.Context, targets []string, cfg Config) (*Sender, error) {
	if err := cfg.Check(targets); err != nil {
		return nil, err
	}
	cfg.Patience = min(cmp.Or(cfg.Patience, DefaultPatience), longestPatience)
	cfg.MaxLagBytes, cfg.MaxLagTime = cmp.Or(cfg.MaxLagBytes, DefaultMaxLagBytes), cmp.Or(cfg.MaxLagTime, DefaultMaxLagTime)
	s := &Sender{cfg: cfg, id: random64(), former: make(map[string]*member), next: 1, stirred: make(chan struct{}, 1), changed: make(chan struct{})}
	s.name, s.events.logger = nameOf(targets), cmp.Or(cfg.Logger, slog.Default())
	s.life, s.stop = context.WithCancel(context.Background())

	attempts := make(chan error, len(targets))
	s.mu.Lock()
	for _, target := range targets {
		s.join(s.addMember(target), attempts)
	}
	s.mu.Unlock()
	err := gather(ctx, attempts, len(targets))
	if err == nil {
		s.awaitComparisons(ctx)
	}
	if err == nil && cfg.Mode != mcast.FanOut {
		err = s.startFeeding(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// gather waits for n attempts to join, but not long for the rest after a success.
func gather(ctx context.Context, attempts <-chan error, n int) error {
	var grace <-chan time.Time
	var errs []error
	for ; n > 0; n-- {
		select {
		case err := <-attempts:
			errs = append(errs, err)
			if err == nil && grace == nil {
				grace = time.After(dialGrace)
			}
		case <-grace:
			return nil
		case <-ctx.Done():
			errs, n = append(errs, ctx.Err()), 0
		}
	}
	if grace != nil {
		return nil
	}
	return fmt.Errorf("no member can be reached: %w", errors.Join(errs...))
}

// Add makes target a member if it is none, and has it join now if it is down. It
// stays a member even if that fails.
func (s *Sender) Add(ctx context.Context, target string) error {
	attempt := make(chan error, 1)
	s.mu.Lock()
	at := s.memberOf(target)
	if at == nil && s.life.Err() == nil {
		at = s.addMember(target)
		at.newcomer = true
	}
	switch {
	case s.life.Err() != nil:
		attempt <- mcast.ErrClosed
	case at.up():
		attempt <- nil
	case s.cfg.ManualRejoin && !s.cfg.Commutative && !at.newcomer:
		s.admitAtLatest(at, attempt)
	case at.behind != nil:
		at.cause = at.behind
		attempt <- fmt.Errorf("%s: %w", target, at.behind)
	default:
		s.join(at, attempt)
	}
	s.mu.Unlock()
	return await(ctx, attempt)
}

func await(ctx context.Context, attempt <-chan error) error {
	select {
	case err := <-attempt:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Remove takes a member out, and fails the calls that it has yet to answer. It
// reports whether target was one.
func (s *Sender) Remove(target string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := s.memberOf(target)
	if at != nil {
		s.members = slices.DeleteFunc(slices.Clone(s.members), func(other *member) bool { return other == at })
		s.former[target] = at
		s.disconnect(at, mcast.ErrRemoved)
		at.tell(mcast.ErrRemoved)
		s.trim()
	}
	return at != nil
}

// Flush waits until every member that is up has answered every call.
func (s *Sender) Flush(ctx context.Context) error {
	s.mu.Lock()
	if s.answered == nil {
		s.answered = make(chan struct{})
	}
	answered := s.answered
	s.trim()
	done := s.answered == nil
	s.mu.Unlock()
	if done {
		return nil
	}
	select {
	case <-answered:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close fails the calls that are unanswered, and frees everything.
func (s *Sender) Close() {
	s.mu.Lock()
	s.stop()
	for _, at := range s.members {
		s.disconnect(at, mcast.ErrClosed)
		at.tell(mcast.ErrClosed)
	}
	s.trim()
	s.setWay(nil)
	if s.ticker != nil {
		s.ticker.Stop()
	}
	s.mu.Unlock()
	s.workers.Wait()
	s.events.flush()
}

// Status describes the group. The channel is closed at the next change of the mode
// or of a member's state, and is nil once the group is closed.
func (s *Sender) Status() (mcast.Status, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := mcast.Status{Mode: mcast.FanOut, Cause: s.cause, Position: s.next - 1}
	if t := s.feed; t != nil {
		status.Mode, status.Feed = t.mode, t.way().Stats().Stats
	}
	for _, at := range s.members {
		m := mcast.MemberStatus{Target: at.target, Epoch: at.epoch, Position: at.position, Cause: cmp.Or(at.behind, at.stale, at.cause)}
		m.Behind = at.behind != nil && at.admitted == nil || at.stale != nil
		if at.up() {
			m.State, m.LagBytes = mcast.Unicast, at.connection.owed
			if at.connection.shared {
				m.State = mcast.Shared
			}
		}
		status.Members = append(status.Members, m)
	}
	if s.life.Err() != nil {
		return status, nil
	}
	return status, s.changed
}

// Patience returns the policy's, or its default.
func (s *Sender) Patience() time.Duration { return s.cfg.Patience }

func (s *Sender) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
	signal(s.stirred)
}

// connections yields the connections that are up, under mu.
func (s *Sender) connections(yield func(*connection) bool) {
	for _, at := range s.members {
		if at.connection != nil && !yield(at.connection) {
			return
		}
	}
}

func random64() uint64 {
	var b [8]byte
	_, _ = crand.Read(b[:]) // it never fails
	return binary.LittleEndian.Uint64(b[:])
}

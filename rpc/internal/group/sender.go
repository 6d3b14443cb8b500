package group

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// Config describes the sending end of a group.
type Config struct {
	Policy
	// Dial makes the connection to a member.
	Dial func(ctx context.Context, target string) (*core.Conn, *observe.Link, error)
	// Opening returns the header that opens a stream of a method.
	Opening func(method string) []byte
	// Outcome reads the header of a reply, and Decode all of it, for a Request's Method.
	Outcome func(header []byte) Outcome
	Decode  func(method any, header, body []byte) Reply
	// Options choose a feed's controller, traffic class, port and GID, and how long its switch
	// may be silent.
	Options transports.Options
	// Transports replace registered ones. A feed runs on their devices.
	Transports []transports.Transport
	// Logger hears of members that leave and rejoin. Nil means slog's default.
	Logger *slog.Logger
}

// A Sender is the sending end of a group. It is safe for concurrent use.
type Sender struct {
	cfg Config
	// id is random. targets is the same for all senders to the same targets.
	id, targets uint64
	events      eventLog
	// life ends when the sender is closed or fenced, and workers with it.
	life    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	// feedWake asks the goroutine of the feed to look again.
	feedWake chan struct{}
	// waking counts the callers whose calls have been settled, and who have yet to run.
	waking atomic.Int32
	// pollWake wakes the caller that is polling.
	pollWake chan struct{}

	mu      sync.Mutex
	members []*member
	// former has the removed members, so that one which is added again goes on to its next epoch.
	former map[string]*member
	succession

	// log has the calls that some member has yet to answer or may have replayed, up to the
	// number next. Those before sent have been offered to the feed and the connections.
	log        ring.Queue[*Call]
	next, sent uint64
	// polling says that a caller reads the replies itself, of the connections in diverted.
	polling  bool
	diverted []*connection
	// lastRun is the number of the last call that some member has run.
	lastRun uint64
	// cost is that of all calls so far, and unsettled that of the unsettledCalls. held is the
	// weight of the log.
	cost, unsettled, unsettledCalls, held int64
	ticking                               bool

	// feed is the feed in use, if any, and cause says why there is no better one.
	feed  *feed
	cause error
	way   *observe.Link
	// pace is the rate, in bytes a second, at which feeds are known to be worth having.
	pace float64
	// firstAnswers is kept while package debug watches.
	firstAnswers observe.Lateness

	// changed is woken when the status changes, and progressed when calls are answered or settled.
	changed, progressed broadcast
}

// Dial connects to the members. It fails if too few can be reached, or if the mode was named and
// does not work. The context bounds the set-up alone.
func Dial(ctx context.Context, targets []string, cfg Config) (*Sender, error) {
	if err := cfg.Check(targets); err != nil {
		return nil, err
	}
	cfg.Patience = min(cmp.Or(cfg.Patience, DefaultPatience), longestPatience)
	cfg.MaxLagBytes, cfg.MaxLagTime = cmp.Or(cfg.MaxLagBytes, DefaultMaxLagBytes), cmp.Or(cfg.MaxLagTime, DefaultMaxLagTime)
	s := &Sender{cfg: cfg, id: random64(), former: make(map[string]*member), next: 1, feedWake: make(chan struct{}, 1), pollWake: make(chan struct{}, 1)}
	if cfg.Name == "" && !cfg.Commutative {
		s.targets = digest(targets)
	}
	s.events.logger = cmp.Or(cfg.Logger, slog.Default())
	s.life, s.end = context.WithCancelCause(context.Background())

	err := s.open(ctx, targets)
	if err == nil && cfg.Mode != mcast.FanOut {
		err = s.startFeeding(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.show()
	return s, nil
}

// Flush waits until every member that is up has answered every call, and then for a while until
// each knows what to report to the next sender.
func (s *Sender) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(ctx, &s.progressed, func() bool { return s.firstNeeded() == s.next }); err != nil {
		return err
	}
	informed := func() bool {
		return !slices.ContainsFunc(s.members, func(m *member) bool { return m.connection != nil && m.connection.informing != 0 })
	}
	bounded, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if s.await(bounded, &s.progressed, informed) != nil {
		return ctx.Err()
	}
	return nil
}

// Close fails the calls that are unanswered, and frees everything.
func (s *Sender) Close() {
	s.mu.Lock()
	s.stop(mcast.ErrClosed)
	s.mu.Unlock()
	s.workers.Wait()
	s.events.flush()
}

// stop ends the sender's life, under mu.
func (s *Sender) stop(cause error) {
	if s.life.Err() != nil {
		return
	}
	s.end(cause)
	s.dropFeed(cause)
	for _, m := range s.members {
		s.disconnect(m, cause)
		m.tell(cause)
	}
	if errors.Is(cause, mcast.ErrFenced) {
		s.cause = cause
		s.events.add(slog.LevelWarn, "rpc: a group has ended", "name", s.cfg.Name, "term", s.term, "error", cause)
	}
	s.setWay(nil)
	s.announce()
}

// Status describes the group. The channel is closed at the next change of the mode
// or of a member's state, and is nil once the group has ended.
func (s *Sender) Status() (mcast.Status, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := mcast.Status{Mode: mcast.FanOut, Cause: s.cause, Position: s.next - 1, Name: s.cfg.Name, Term: s.term}
	if f := s.feed; f != nil {
		status.Mode, status.Feed = f.mode, f.way.Stats().Stats
	}
	for _, m := range s.members {
		shown := mcast.MemberStatus{
			Target: m.target, Epoch: m.epoch, Position: m.position, Cause: cmp.Or(m.behind, m.stale, m.cause),
			Behind: (m.behind != nil || m.stale != nil) && m.admitted == nil, Evictions: m.evictions,
		}
		if m.up() {
			shown.State, shown.LagBytes = mcast.Unicast, m.connection.owed
			if m.connection.shared {
				shown.State = mcast.Shared
			}
		}
		status.Members = append(status.Members, shown)
	}
	if s.life.Err() != nil {
		return status, nil
	}
	return status, s.changed.next()
}

// Lacking returns an error for each member that may lack a call which another has run.
func (s *Sender) Lacking() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		if cause := cmp.Or(m.behind, m.stale); cause != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", m.target, cause))
		} else if m.position < s.lastRun {
			err = errors.Join(err, fmt.Errorf("%s: %w: it has confirmed %d of %d", m.target, mcast.ErrBehind, m.position, s.lastRun))
		}
	}
	return err
}

func (s *Sender) announce() {
	s.changed.wake()
	channel.Signal(s.feedWake)
}

// connections yields the connections that get calls or have yet to answer some, under mu.
func (s *Sender) connections(yield func(*connection) bool) {
	for _, m := range s.members {
		if m.connection != nil && !yield(m.connection) {
			return
		}
	}
}

func random64() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return le.Uint64(b[:])
}

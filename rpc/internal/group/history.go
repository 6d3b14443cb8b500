package group

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// maxHistories bounds the groups that have left and that a server remembers. To a group that it
// has forgotten, it is like a server that has restarted.
const maxHistories = 4096

var (
	errSuperseded = errors.New("the sender has connected again")
	errTwoNames   = errors.New("its server is in the group under another name, and would count twice toward a quorum")
	errContested  = errors.New("another writer is taking the group over at the same time")
)

// A Promise is what a member has promised the writers of a name.
type Promise struct {
	// Term is the lowest whose writer it follows.
	Term uint64
	// Complete says that it holds every call that it has ever acknowledged.
	Complete bool
}

// A Replica keeps a named group's state through a restart.
type Replica struct {
	Promise  Promise
	Save     func(Promise) error
	Position func() (term, number uint64, err error)
}

// A Server is what all the groups at one server share. Its zero value is ready.
type Server struct {
	Relays chain.Listener

	mu        sync.Mutex
	histories map[historyKey]*history
	// visits orders the histories by their latest use.
	visits uint64
}

// A group with a name has one history at a server, and any other has one for each sender.
type historyKey struct {
	name   string
	sender uint64
}

// A history is what a server keeps of a group across its connections.
type history struct {
	// turn holds a token while some receiver's calls may run.
	turn chan struct{}
	// replica is nil unless the application has registered one.
	replica *Replica
	// The server's mu guards these. users counts the receivers that have entered and not left.
	users   int
	visited uint64

	mu sync.Mutex
	// hello is that of the latest receiver, which is owner until it has left.
	hello   note
	owner   *Receiver
	promise Promise
	progress
}

// progress is how far a server has got with one sender's calls.
type progress struct {
	sender uint64
	// position is the last call that it has run or skipped, and last the last that it has run.
	position uint64
	last     place
	// interrupted is the number of a call that may have run in part, or 0.
	interrupted uint64
	// failed has the calls after failedAfter whose handlers failed, in case the sender never gets
	// those replies, or dies before it has acted on them. They are of the last call's term.
	failed      []uint64
	failedAfter uint64
	// stale says that the server lacks the effects of calls before its position.
	stale bool
}

// Register has a replica keep the state of a name. It reports false if that name is in use.
func (s *Server) Register(name string, replica Replica) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := historyKey{name: name}
	if s.histories[key] != nil {
		return false
	}
	h := s.visit(key)
	h.replica, h.promise, h.hello.Term = &replica, replica.Promise, replica.Promise.Term
	return true
}

// visit returns a history, under mu. To make room for a new one, it forgets the oldest.
func (s *Server) visit(key historyKey) *history {
	h := s.histories[key]
	if h == nil {
		if s.histories == nil {
			s.histories = make(map[historyKey]*history)
		}
		if len(s.histories) >= maxHistories {
			s.forgetOldest()
		}
		h = &history{turn: make(chan struct{}, 1)}
		s.histories[key] = h
	}
	s.visits++
	h.visited = s.visits
	return h
}

func (s *Server) forgetOldest() {
	oldest, visited := historyKey{}, s.visits+1
	for key, h := range s.histories {
		if h.users == 0 && h.replica == nil && h.visited < visited {
			oldest, visited = key, h.visited
		}
	}
	if visited <= s.visits {
		delete(s.histories, oldest)
	}
}

func keyOf(hello *note) historyKey {
	if hello.Name != "" {
		return historyKey{name: hello.Name}
	}
	return historyKey{sender: hello.Sender}
}

// enter makes a receiver the owner of its group's history, and ends the last one. It must leave.
func (s *Server) enter(r *Receiver, hello *note) (*history, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.visit(keyOf(hello))
	h.mu.Lock()
	defer h.mu.Unlock()
	last, cause := &h.hello, errSuperseded
	switch sameSender := hello.Sender == last.Sender; {
	case hello.Term < last.Term:
		return nil, errFenced(last.Term)
	case hello.Name != "" && !sameSender && hello.Term == last.Term && !hello.Won:
		return nil, errContested
	case !sameSender:
		cause = errFenced(hello.Term)
	case hello.Member != last.Member && h.owner != nil:
		return nil, errTwoNames
	case hello.Member == last.Member && hello.Epoch <= last.Epoch:
		return nil, errSuperseded
	}
	if h.owner != nil {
		h.owner.end(cause)
	}
	h.users++
	h.hello, h.owner = *hello, r
	return h, nil
}

func errFenced(term uint64) error { return fmt.Errorf("%w, in term %d", mcast.ErrFenced, term) }

func (s *Server) leave(r *Receiver, h *history) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users--
	if h.owner == r {
		h.owner = nil
	}
	if h.users == 0 && h.hello.Commutative {
		delete(s.histories, keyOf(&h.hello))
	}
}

// promised answers a writer that asks for the highest term of a name.
func (s *Server) promised(name string) note {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.histories[historyKey{name: name}]
	if h == nil {
		return note{}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return note{Term: h.hello.Term, Complete: h.complete()}
}

// complete is called under mu. Without a replica, only the position says what the server holds.
func (h *history) complete() bool {
	return h.promise.Complete && (h.replica != nil || h.interrupted == 0 && !h.stale)
}

// save changes the promise, on disk first. The caller has the turn.
func (h *history) save(p Promise) error {
	if p == h.promise {
		return nil
	}
	if h.replica != nil {
		if err := h.replica.Save(p); err != nil {
			return fmt.Errorf("its replica cannot save a promise: %w", err)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.promise = p
	return nil
}

// report promises a sender its term, and says where the server stands. The caller has the turn.
func (h *history) report(hello *note) (report note, err error) {
	if err := h.save(Promise{max(hello.Term, h.promise.Term), h.promise.Complete}); err != nil {
		return report, err
	}
	h.mu.Lock()
	p := h.progress
	report = note{Known: p.sender == hello.Sender, Last: p.last, Complete: h.complete()}
	if report.Known {
		report.Position, report.Failed, report.FailedAfter = p.position, slices.Clone(p.failed), p.failedAfter
	} else if p.sender != 0 && !p.stale {
		report.Outcomes = []outcomes{p.outcomes(maxFailed)}
	}
	h.mu.Unlock()
	switch {
	case !report.Known && h.replica != nil:
		report.Saved, report.Stale = true, p.stale
		if report.Last.Term, report.Last.Number, err = h.replica.Position(); err != nil {
			return report, fmt.Errorf("its replica has no position: %w", err)
		}
	case p.interrupted != 0 && !hello.Commutative:
		report.Error = fmt.Sprintf("call %d failed there as its connection ended, and may have run in part", p.interrupted)
	case !report.Known && p.stale:
		report.Error = errFailedEarlier.Error()
	}
	return report, nil
}

// update changes the progress.
func (h *history) update(change func(*progress)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(&h.progress)
}

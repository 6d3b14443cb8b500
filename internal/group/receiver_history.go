package group

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// maxHistory bounds the senders that have left and that a process remembers. A member
// that has forgotten one is to it like a member that has restarted.
const maxHistory = 4096

var (
	errSuperseded = errors.New("the sender has connected again")
	errTwoNames   = errors.New("its server is in the group under another name, and would count twice toward a quorum")
)

// progress is how far a server has got with one sender's calls.
type progress struct {
	// known is false until a sender has said where to start, which it last did in epoch.
	known bool
	epoch uint64
	// position is the last call that it has run or skipped, and lastRun leaves out the skipped.
	position, lastRun uint64
	// interrupted is the number of a call that may have run in part, or 0.
	interrupted uint64
	// stale says that the server lacks the effects of calls before its position.
	stale bool
}

// history has the latest epoch of each sender at each server in this process. It keeps the
// calls of one epoch from running beside those of the next, and hands on their position.
var history = struct {
	sync.Mutex
	latest map[historyKey]*epoch
	// count numbers the epochs.
	count uint64
}{latest: make(map[historyKey]*epoch)}

type historyKey struct {
	sender uint64
	server any
}

// An epoch is one connection's part in history, whose lock guards it.
type epoch struct {
	order, name, member, number uint64
	// receiver is nil once its calls, and those of all epochs before it, have returned.
	// Then progress is final, and over is closed.
	receiver *receiver
	progress progress
	over     chan struct{}
}

func (m *receiver) keyOf(sender uint64) historyKey {
	return historyKey{sender, cmp.Or[any](m.host.Server, m.join.Member)}
}

// enter ends the connection of any earlier epoch. When that one's calls have returned, it
// reports the position, and lets this one's start. Call leave when the connection has ended.
func (m *receiver) enter() (leave func()) {
	key := m.keyOf(m.join.Sender)
	own := &epoch{name: m.join.Name, member: m.join.Member, number: m.join.Epoch, receiver: m, over: make(chan struct{})}
	history.Lock()
	defer history.Unlock()
	before := history.latest[key]
	switch {
	case before == nil:
	case before.member != own.member && before.receiver != nil:
		// The sender ends the connection, since closing it here would lose the reason.
		sendNote(m.oldConn, note{Kind: noteRefused, Error: errTwoNames.Error()}, nil)
		return func() {}
	case before.member == own.member && before.number >= own.number:
		m.fail(errSuperseded)
		return func() {}
	case before.receiver != nil:
		before.receiver.fail(errSuperseded)
	}
	remember(key, own)
	m.workers.Go(func() {
		var p progress
		if before != nil {
			<-before.over
			p = before.progress
		}
		m.continueFrom(p)
	})
	return func() {
		m.workers.Wait()
		history.Lock()
		defer history.Unlock()
		own.receiver, own.progress = nil, m.currentProgress()
		close(own.over)
		if own.name == 0 && history.latest[key] == own {
			delete(history.latest, key)
		}
	}
}

// remember adds an epoch, under history's lock, and makes room by forgetting the oldest.
func remember(key historyKey, e *epoch) {
	history.count++
	e.order, history.latest[key] = history.count, e
	if len(history.latest) <= maxHistory {
		return
	}
	oldest := key
	for k, other := range history.latest {
		if other.receiver == nil && other.order < history.latest[oldest].order {
			oldest = k
		}
	}
	if oldest != key {
		delete(history.latest, oldest)
	}
}

// continueFrom takes over from the last epoch, and runs calls once the sender has said
// where they start.
func (m *receiver) continueFrom(p progress) {
	p.known = p.known || m.join.Known
	m.setProgress(p)
	if m.keepsPosition() {
		report := note{Kind: notePosition, Known: p.known, Epoch: p.epoch, Position: p.position, Earlier: m.marks()}
		if p.interrupted != 0 {
			report.Error = fmt.Sprintf("call %d failed there as its connection ended, and may have run in part", p.interrupted)
		}
		sendNote(m.oldConn, report, nil)
	}
	select {
	case <-m.greeted:
	case <-m.stopping:
		return
	}
	m.setProgress(progress{known: true, epoch: m.hello.Epoch, position: m.hello.First - 1, lastRun: m.hello.Position, stale: m.hello.Stale})
	m.adopt(m.hello.Earlier)
	m.work()
}

// marks returns the server's positions with the latest other senders of the same name.
func (m *receiver) marks() (marks []mark) {
	history.Lock()
	defer history.Unlock()
	var keys []historyKey
	for key, e := range history.latest {
		if e.name == m.join.Name && key == m.keyOf(key.sender) && key.sender != m.join.Sender {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b historyKey) int { return cmp.Compare(history.latest[b].order, history.latest[a].order) })
	for _, key := range keys[:min(len(keys), maxEarlier)] {
		e := history.latest[key]
		p := e.progress
		if e.receiver != nil {
			p = e.receiver.currentProgress()
		}
		if p.stale {
			p.lastRun = 0
		}
		marks = append(marks, mark{Sender: key.sender, Position: p.lastRun, Live: e.receiver != nil && !e.receiver.hasEnded()})
	}
	return marks
}

// adopt records that the application has brought the server up to these marks.
func (m *receiver) adopt(marks []mark) {
	history.Lock()
	defer history.Unlock()
	for _, mark := range marks[:min(len(marks), maxEarlier)] {
		key := m.keyOf(mark.Sender)
		if e := history.latest[key]; e == nil || e.receiver == nil {
			over := make(chan struct{})
			close(over)
			remember(key, &epoch{name: m.join.Name, progress: progress{lastRun: mark.Position}, over: over})
		}
	}
}

func (m *receiver) keepsPosition() bool { return m.join.Name != 0 }

func (m *receiver) hasEnded() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ended
}

func (m *receiver) setProgress(p progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress = p
}

func (m *receiver) currentProgress() progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.progress
}

func (m *receiver) markStale() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress.stale = true
}

// record notes the outcome of the call that is being answered.
func (m *receiver) record(number uint64, outcome Outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case outcome == Refused:
		m.refused = number
	case outcome == Failed && m.ended: // which cancelled the handler's context
		m.progress.interrupted = number
	default:
		m.progress.position, m.progress.lastRun = number, number
	}
}

// skip goes on after a call that every member is to leave out.
func (m *receiver) skip(number uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if number != 0 && m.refused == number {
		m.refused, m.progress.position = 0, number
		m.resume()
	}
}

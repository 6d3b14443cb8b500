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
	receiver *Receiver
	progress progress
	over     chan struct{}
	// before is the last epoch, until this one has its progress. Only the receiver uses it.
	before *epoch
}

func (m *Receiver) keyOf(sender uint64) historyKey {
	return historyKey{sender, m.host.Server}
}

// enter begins an epoch, and ends the connection of any earlier one. Call leave when the
// receiver has ended.
func (m *Receiver) enter() (*epoch, error) {
	key := m.keyOf(m.join.Sender)
	history.Lock()
	defer history.Unlock()
	before := history.latest[key]
	switch {
	case before == nil:
	case before.member != m.join.Member && before.receiver != nil:
		return nil, errTwoNames
	case before.member == m.join.Member && before.number >= m.join.Epoch:
		return nil, errSuperseded
	case before.receiver != nil:
		before.receiver.end(errSuperseded)
		go before.receiver.host.Conn.Close() // its sender has given it up
	}
	own := &epoch{name: m.join.Name, member: m.join.Member, number: m.join.Epoch, receiver: m, over: make(chan struct{}), before: before}
	remember(key, own)
	return own, nil
}

// inherit takes over the last epoch's progress when its calls have returned. It reports
// false if cancel is closed first.
func (m *Receiver) inherit(own *epoch, cancel <-chan struct{}) bool {
	before := own.before
	if before != nil {
		select {
		case <-before.over:
		case <-cancel:
			return false
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if before != nil {
		m.progress, own.before = before.progress, nil
	}
	m.progress.known = m.progress.known || m.join.Known
	return true
}

func (m *Receiver) leave(own *epoch) {
	m.inherit(own, nil)
	m.working.Wait()
	history.Lock()
	defer history.Unlock()
	own.receiver, own.progress = nil, m.currentProgress()
	close(own.over)
	if key := m.keyOf(m.join.Sender); own.name == 0 && history.latest[key] == own {
		delete(history.latest, key)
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

func (m *Receiver) report() note {
	p := m.currentProgress()
	report := note{Kind: notePosition, Known: p.known, Epoch: p.epoch, Position: p.position, Earlier: m.marks()}
	if p.interrupted != 0 {
		report.Error = fmt.Sprintf("call %d failed there as its connection ended, and may have run in part", p.interrupted)
	}
	return report
}

// marks returns the server's positions with the latest other senders of the same name.
func (m *Receiver) marks() (marks []mark) {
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
func (m *Receiver) adopt(marks []mark) {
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

func (m *Receiver) keepsPosition() bool { return m.join.Name != 0 }

func (m *Receiver) hasEnded() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cause != nil
}

func (m *Receiver) currentProgress() progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.progress
}

func (m *Receiver) markStale() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress.stale = true
}

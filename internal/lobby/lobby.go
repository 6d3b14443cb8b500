// Package lobby bounds the connections that have been accepted but have yet to
// show what they are.
package lobby

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// maxHalvings leaves a guest in a crowd an eighth of its time.
const maxHalvings = 3

// ErrEvicted is the cause with which a guest's context ends to make room.
var ErrEvicted = errors.New("the set-up was too slow while others were waiting")

// A Lobby holds a limited number of guests. When it is full, newcomers wait, and
// the oldest guest is evicted once it has had its time. Silent peers thus delay
// the others by that time, and not by a whole timeout. The time is halved whenever a
// lobbyful has been evicted, so that a crowd of them is soon worked off.
type Lobby struct {
	seats    chan struct{}
	patience time.Duration

	mu     sync.Mutex
	guests list.List // of *guest, oldest first
	// evicted counts the evictions since there was none for a whole patience.
	evicted   int
	evictedAt time.Time
}

type guest struct {
	arrived time.Time
	evict   context.CancelCauseFunc
}

// New returns a lobby in which a guest may stay for patience, unless there is a crowd.
func New(seats int, patience time.Duration) *Lobby {
	return &Lobby{seats: make(chan struct{}, seats), patience: patience}
}

// Enter waits for a seat, and fails only if ctx ends. The guest must call leave,
// and soon once its context has ended.
func (l *Lobby) Enter(ctx context.Context) (stay context.Context, leave func(), err error) {
	if err := l.takeSeat(ctx); err != nil {
		return nil, nil, err
	}
	stay, evict := context.WithCancelCause(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	place := l.guests.PushBack(&guest{time.Now(), evict})
	return stay, func() {
		l.mu.Lock()
		l.guests.Remove(place)
		l.mu.Unlock()
		evict(nil)
		<-l.seats
	}, nil
}

func (l *Lobby) takeSeat(ctx context.Context) error {
	select {
	case l.seats <- struct{}{}:
		return nil
	default:
	}
	for {
		select {
		case l.seats <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(l.evictOverdue()):
		}
	}
}

// evictOverdue returns how long to wait before it is called again.
func (l *Lobby) evictOverdue() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.guests.Front(); oldest != nil {
		if time.Since(l.evictedAt) > l.patience {
			l.evicted = 0
		}
		g := oldest.Value.(*guest)
		if left := l.patience>>min(l.evicted/cap(l.seats), maxHalvings) - time.Since(g.arrived); left > 0 {
			return left
		}
		l.evicted, l.evictedAt = l.evicted+1, time.Now()
		l.guests.Remove(oldest)
		g.evict(ErrEvicted)
	}
	return l.patience >> maxHalvings
}

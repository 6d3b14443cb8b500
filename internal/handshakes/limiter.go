// Package handshakes bounds the connections that have been accepted but have yet to
// show what they are.
package handshakes

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// maxHalvings leaves a handshake in a crowd an eighth of its time.
const maxHalvings = 3

// ErrEvicted is the cause with which a handshake's context ends to make room.
var ErrEvicted = errors.New("the set-up was too slow while others were waiting")

// A Limiter admits a limited number of handshakes. When it is full, new ones wait, and
// the oldest handshake is evicted once it has had its time. Silent peers thus delay
// the others by that time, and not by a whole timeout. The time is halved whenever as
// many have been evicted as it admits, so that a crowd of them is soon worked off.
type Limiter struct {
	slots    chan struct{}
	patience time.Duration

	mu      sync.Mutex
	running list.List // of *handshake, oldest first
	// evicted counts the evictions since there was none for a whole patience.
	evicted   int
	evictedAt time.Time
}

type handshake struct {
	arrived time.Time
	evict   context.CancelCauseFunc
}

// New returns a limiter in which a handshake may last for patience, unless there is a crowd.
func New(slots int, patience time.Duration) *Limiter {
	return &Limiter{slots: make(chan struct{}, slots), patience: patience}
}

// Enter waits for a slot, and fails only if ctx ends. The handshake must call leave,
// and soon once its context has ended.
func (l *Limiter) Enter(ctx context.Context) (stay context.Context, leave func(), err error) {
	if err := l.takeSlot(ctx); err != nil {
		return nil, nil, err
	}
	stay, evict := context.WithCancelCause(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	place := l.running.PushBack(&handshake{time.Now(), evict})
	return stay, func() {
		l.mu.Lock()
		l.running.Remove(place)
		l.mu.Unlock()
		evict(nil)
		<-l.slots
	}, nil
}

func (l *Limiter) takeSlot(ctx context.Context) error {
	select {
	case l.slots <- struct{}{}:
		return nil
	default:
	}
	for {
		select {
		case l.slots <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(l.evictOverdue()):
		}
	}
}

// evictOverdue returns how long to wait before it is called again.
func (l *Limiter) evictOverdue() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.running.Front(); oldest != nil {
		if time.Since(l.evictedAt) > l.patience {
			l.evicted = 0
		}
		g := oldest.Value.(*handshake)
		if left := l.patience>>min(l.evicted/cap(l.slots), maxHalvings) - time.Since(g.arrived); left > 0 {
			return left
		}
		l.evicted, l.evictedAt = l.evicted+1, time.Now()
		l.running.Remove(oldest)
		g.evict(ErrEvicted)
	}
	return l.patience >> maxHalvings
}

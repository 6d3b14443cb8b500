package group

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// An eventLog writes records in order, but not on the goroutine that adds them: that
// holds the sender's mu, and a log's handler may block, or ask for the group's status.
type eventLog struct {
	logger *slog.Logger

	mu sync.Mutex
	// written is closed when the latest record has been written.
	written chan struct{}
}

func (e *eventLog) add(level slog.Level, message string, args ...any) {
	record, written := slog.NewRecord(time.Now(), level, message, 0), make(chan struct{})
	record.Add(args...)
	e.mu.Lock()
	previous := e.written
	e.written = written
	e.mu.Unlock()
	go func() {
		defer close(written)
		if previous != nil {
			<-previous
		}
		if ctx := context.Background(); e.logger.Enabled(ctx, level) {
			_ = e.logger.Handler().Handle(ctx, record) // there is nowhere else to report to
		}
	}()
}

func (e *eventLog) flush() {
	e.mu.Lock()
	written := e.written
	e.mu.Unlock()
	if written != nil {
		<-written
	}
}

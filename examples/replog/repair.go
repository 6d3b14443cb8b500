package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/replog/wal"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const repairEvery = 50 * time.Millisecond

// repair brings a member up to date whenever it is behind. The group does the rest: it replays to
// a member that has only been away for a while.
func (t *term) repair(ctx context.Context, member int) {
	for reported, ticks := "", time.Tick(repairEvery); ctx.Err() == nil; {
		if m := t.group.Status().Members[member]; m.Behind {
			if err := t.catchUp(ctx, m); err != nil && err.Error() != reported && ctx.Err() == nil {
				reported = err.Error()
				slog.Warn("a replica cannot be brought up to date for now", "replica", m.Target, "error", err)
			}
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

// catchUp copies to a member the entries that there are now, and admits it there. The group replays
// those that were appended meanwhile. If they are more than it holds, they are copied first.
func (t *term) catchUp(ctx context.Context, m mcast.MemberStatus) error {
	// An earlier writer has repaired it, and not admitted it. No other replica may have all its entries.
	if m.State != mcast.Down && m.Position == t.origin {
		return t.group.Admit(ctx, m.Target, t.origin)
	}
	for after := m.Position; ; {
		last := t.furthest().Position
		if err := t.copyEntries(ctx, m.Target, after, last); err != nil {
			return err
		}
		after = last
		if err := t.group.Admit(ctx, m.Target, last); !errors.Is(err, mcast.ErrBehind) || t.furthest().Position == last {
			return err
		}
	}
}

// copyEntries makes a member's log the writer's up to last. It starts from after, and goes back from
// there for as long as the two differ.
func (t *term) copyEntries(ctx context.Context, target string, after, last uint64) error {
	for {
		page, err := t.fetch(ctx, after, last)
		if err != nil {
			return fmt.Errorf("read: %w", err)
		}
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := wal.NewLogClient(t.group.Member(target)).Restore(bounded, page)
		cancel()
		if err != nil {
			return fmt.Errorf("restore: %w", err)
		}
		after = reply.After()
		if reply.Matched() && after == last {
			return nil
		}
	}
}

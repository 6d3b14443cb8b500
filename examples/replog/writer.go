package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/replog/wal"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const (
	repairEvery = 50 * time.Millisecond
	callTimeout = 10 * time.Second
)

// A writer appends to the log, until a newer one takes over. It is safe for concurrent use.
type writer struct {
	group    *rpc.Group
	client   *wal.LogAsyncGroupClient
	majority int
	stop     context.CancelFunc
	repairs  sync.WaitGroup
}

// openWriter takes the log over, and returns once a majority of the replicas is up to date.
func openWriter(ctx context.Context, targets []string, opts ...rpc.GroupOption) (*writer, error) {
	g, err := rpc.DialGroup(ctx, targets, append(opts, rpc.GroupName(groupName))...)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	w := &writer{group: g, client: wal.NewLogAsyncGroupClient(g), majority: len(targets)/2 + 1, stop: stop}
	for i := range targets {
		w.repairs.Go(func() { w.repair(life, i) })
	}
	var s mcast.Status
	for s = range g.Watch(ctx) {
		if len(current(s)) >= w.majority {
			return w, nil
		}
	}
	w.close()
	return nil, errors.Join(errors.New("a majority of the replicas could not be brought up to date"), ctx.Err(), s.Cause)
}

func (w *writer) close() {
	w.stop()
	w.repairs.Wait()
	_ = w.group.Close() // each append has had its verdict
}

// finish waits until the replicas that are behind have been repaired and the others have every entry,
// or until ctx ends. What they still lack then, the next writer gives them.
func (w *writer) finish(ctx context.Context) {
	for s := range w.group.Watch(ctx) {
		if !slices.ContainsFunc(s.Members, func(m mcast.MemberStatus) bool { return errors.Is(m.Cause, mcast.ErrBehind) }) {
			break
		}
	}
	w.stop()
	w.repairs.Wait()
	_ = w.group.Shutdown(ctx) // each append has had its verdict
}

// append starts to add an entry, whose number is the future's. It has succeeded when a majority has
// it on disk. Entries are in the order of these calls.
func (w *writer) append(ctx context.Context, data []byte) *rpc.GroupFuture[wal.AppendReplyView] {
	return w.client.Append(ctx, &wal.AppendRequest{Data: data}, rpc.Quorum(w.majority))
}

// read calls f with every entry after a number, up to the latest. It first appends an empty one. Once a majority
// has that, no newer writer has added any, and none can leave out those that this one has inherited.
func (w *writer) read(ctx context.Context, after uint64, f func(number uint64, data []byte) error) error {
	marker, err := w.append(ctx, nil).Wait()
	for err == nil && after < marker.Number()-1 {
		var page wal.EntriesView
		if page, _, err = w.fetch(ctx, after, marker.Number()); err != nil {
			break
		}
		for i := 0; i < page.Entries().Len() && err == nil; i++ {
			after++
			if data := page.Entries().At(i).Data(); len(data) > 0 {
				err = f(after, data)
			}
		}
	}
	return err
}

// current returns the members that have this writer's log up to their positions.
func current(s mcast.Status) []mcast.MemberStatus {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m mcast.MemberStatus) bool { return m.State == mcast.Down || m.Behind })
}

// fetch reads some entries from the member that has got furthest, if that has those up to last or
// last is 0. It returns the last that was asked for.
func (w *writer) fetch(ctx context.Context, after, last uint64) (_ wal.EntriesView, upTo uint64, _ error) {
	s := w.group.Status()
	var source mcast.MemberStatus
	for _, m := range current(s) {
		if m.Position >= source.Position {
			source = m
		}
	}
	if source.Target == "" || source.Position < last {
		return wal.EntriesView{}, 0, errors.New("no replica that has the entries is up")
	}
	if last == 0 {
		last = source.Position
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	page, err := wal.NewLogClient(w.group.Member(source.Target)).Read(ctx, &wal.ReadRequest{Term: s.Term, After: min(after, last), Last: last})
	return page, last, err
}

// repair brings a member up to date whenever it is behind. The group does the rest: it replays to
// a member that has only been away for a while.
func (w *writer) repair(ctx context.Context, member int) {
	for reported, ticks := "", time.Tick(repairEvery); ctx.Err() == nil; {
		if m := w.group.Status().Members[member]; m.Behind {
			if err := w.catchUp(ctx, m); err != nil && err.Error() != reported && ctx.Err() == nil {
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

// catchUp copies entries to a member until it is level with another, and admits it there.
func (w *writer) catchUp(ctx context.Context, m mcast.MemberStatus) error {
	target := w.group.Member(m.Target)
	for after := m.Position; ; {
		page, last, err := w.fetch(ctx, after, 0)
		if err != nil {
			return fmt.Errorf("read: %w", err)
		}
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := wal.NewLogClient(target).Restore(bounded, page)
		cancel()
		if err != nil {
			return fmt.Errorf("restore: %w", err)
		}
		after = reply.After()
		if reply.Matched() && after == last {
			return w.group.Admit(ctx, m.Target, after)
		}
	}
}

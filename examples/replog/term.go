package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/replog/wal"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const callTimeout = 10 * time.Second

// A term is a writer's group, from one takeover of the log to the next.
type term struct {
	group   *rpc.Group
	client  *wal.LogAsyncGroupClient
	stop    context.CancelFunc
	repairs sync.WaitGroup
	// origin is the last entry that it has inherited.
	origin uint64
	// failed says that replicas have failed an append, and so can take no later entry of this term.
	failed atomic.Bool
}

func majority(replicas int) int { return replicas/2 + 1 }

// takeOver returns once a majority of the replicas is up to date.
func takeOver(ctx context.Context, targets []string, opts []rpc.GroupOption) (*term, error) {
	g, err := rpc.DialGroup(ctx, targets, append(slices.Clip(opts), rpc.GroupName(groupName))...)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	t := &term{group: g, client: wal.NewLogAsyncGroupClient(g), stop: stop, origin: g.Status().Position}
	for i := range targets {
		t.repairs.Go(func() { t.repair(life, i) })
	}
	var s mcast.Status
	for s = range g.Watch(ctx) {
		if len(current(s)) >= majority(len(targets)) {
			return t, nil
		}
	}
	t.close()
	return nil, errors.Join(errors.New("a majority of the replicas could not be brought up to date"), ctx.Err(), s.Cause)
}

func (t *term) close() {
	t.stop()
	t.repairs.Wait()
	_ = t.group.Close() // each append has had its verdict
}

// finish waits until the replicas that are behind have been repaired and the others have every entry,
// or until ctx ends. What they still lack then, the next writer gives them.
func (t *term) finish(ctx context.Context) {
	for s := range t.group.Watch(ctx) {
		if !slices.ContainsFunc(s.Members, func(m mcast.MemberStatus) bool { return errors.Is(m.Cause, mcast.ErrBehind) }) {
			break
		}
	}
	t.stop()
	t.repairs.Wait()
	_ = t.group.Shutdown(ctx) // each append has had its verdict
}

// current returns the members that have this writer's log up to their positions.
func current(s mcast.Status) []mcast.MemberStatus {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m mcast.MemberStatus) bool { return m.State == mcast.Down || m.Behind })
}

// furthest returns the current member that has the most entries. Its target is empty if there is none.
func (t *term) furthest() (best mcast.MemberStatus) {
	for _, m := range current(t.group.Status()) {
		if m.Position >= best.Position {
			best = m
		}
	}
	return best
}

// fetch reads some of the entries after one number and up to another.
func (t *term) fetch(ctx context.Context, after, last uint64) (wal.EntriesView, error) {
	source := t.furthest()
	if source.Target == "" || source.Position < last {
		return wal.EntriesView{}, errors.New("no replica that has the entries is up")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return wal.NewLogClient(t.group.Member(source.Target)).Read(ctx, &wal.ReadRequest{Term: t.group.Status().Term, After: min(after, last), Last: last})
}

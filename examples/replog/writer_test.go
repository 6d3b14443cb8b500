package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/replog/wal"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func TestTheWriterGoesOnAfterAMajorityFailsAnAppend(t *testing.T) {
	for _, failing := range []int32{2, 3} {
		var failures atomic.Int32
		c := newCluster(t, 3, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			if info, _ := rpc.InfoOf(ctx); rpc.CallNumber(ctx) == 2 && info.Conn.Group.Term == 1 && failures.Add(1) <= failing {
				return nil, status.Error(codes.Internal, "the disk is full")
			}
			return next(ctx, req)
		}))
		w := must(openWriter(t.Context(), c.Targets("tcp")))
		must(w.append(t.Context(), []byte("before")).wait())
		if _, err := w.append(t.Context(), []byte("failed")).wait(); err == nil {
			t.Error("a minority acknowledged an append")
		}
		must(w.append(t.Context(), []byte("after")).wait())
		var log []string
		check(w.read(t.Context(), 0, func(_ uint64, data []byte) error {
			log = append(log, string(data))
			return nil
		}))
		w.close()
		if !slices.Equal(log, []string{"before", "after"}) && !slices.Equal(log, []string{"before", "failed", "after"}) {
			t.Errorf("the log is %q", log)
		}
	}
}

func TestAWriterThatIsFencedStaysSo(t *testing.T) {
	c := newCluster(t, 3)
	older := must(openWriter(t.Context(), c.Targets("tcp")))
	defer older.close()
	defer must(openWriter(t.Context(), c.Targets("tcp"))).close()
	for range 2 {
		if _, err := older.append(t.Context(), []byte("late")).wait(); !errors.Is(err, mcast.ErrFenced) {
			t.Errorf("the older writer got %v", err)
		}
		older.term.failed.Store(true)
	}
}

// Each page that is copied takes as long as it does to append two.
func TestAReplicaCatchesUpWithAFasterWriter(t *testing.T) {
	var w *writer
	var loaded atomic.Bool
	appendPages := func() {
		for range 2 {
			if _, err := w.append(t.Context(), make([]byte, maxEntry)).wait(); err != nil {
				t.Error(err)
			}
		}
	}
	var pages atomic.Int32
	c := newCluster(t, 3, rpc.InterceptUnary(func(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		if m.Name == "/wal.Log/Restore" && loaded.Load() && pages.Add(1) <= 10 {
			appendPages()
		}
		return next(ctx, req)
	}))
	w = must(openWriter(t.Context(), c.Targets("tcp")))
	defer w.close()
	appendPages()
	testutil.Eventually(t, "all to have the entries", func() bool {
		return !slices.ContainsFunc(w.status().Members, func(m mcast.MemberStatus) bool { return m.Position != 2 })
	})
	loaded.Store(true)
	c.replace(2)
	testutil.Eventually(t, "the replica to catch up", func() bool {
		s := w.status()
		return s.Members[2].Epoch > 1 && len(current(s)) == 3 && s.Members[2].Position == s.Position
	})
	if pages.Load() > 4 || !slices.Equal(c.replicas[2].entries(), c.replicas[0].entries()) {
		t.Errorf("after %d pages it has %d entries", pages.Load(), len(c.replicas[2].entries()))
	}
}

func TestAWriterWhoseTakeoverFailedLeavesTheLogToANewerOne(t *testing.T) {
	c := newCluster(t, 3)
	older := must(openWriter(t.Context(), c.Targets("tcp")))
	defer older.close()
	older.term.failed.Store(true)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := older.append(ended, []byte("lost")).wait(); err == nil {
		t.Fatal("the takeover succeeded")
	}
	newer := must(openWriter(t.Context(), c.Targets("tcp")))
	defer newer.close()
	for range older.term.group.Watch(t.Context()) {
		continue
	}
	if _, err := older.append(t.Context(), []byte("late")).wait(); !errors.Is(err, mcast.ErrFenced) {
		t.Errorf("the older writer got %v", err)
	}
	must(newer.append(t.Context(), []byte("newer")).wait())
}

// Replica 0 fails an entry, and is then given it and the next, but their writer ends before it has
// admitted the replica. Replica 1 has missed the next entry, and replica 2 dies.
func TestATakeoverGoesOnFromAReplicaThatWasRepairedAndNotAdmitted(t *testing.T) {
	var failing atomic.Pointer[string]
	c := newCluster(t, 3, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		if info, _ := rpc.InfoOf(ctx); rpc.CallNumber(ctx) == 1 && info.Conn.Local.String() == *failing.Load() {
			return nil, status.Error(codes.Internal, "the disk is full")
		}
		return next(ctx, req)
	}))
	address, targets := c.Member(0).Addr(), c.Targets("tcp")
	failing.Store(&address)
	g := must(rpc.DialGroup(t.Context(), targets, rpc.GroupName(groupName)))
	defer g.Close()
	testutil.Eventually(t, "all to join", func() bool { return len(current(g.Status())) == 3 })
	first := &term{group: g, client: wal.NewLogAsyncGroupClient(g)}
	add := func(quorum int) {
		result := must(first.client.Append(t.Context(), &wal.AppendRequest{Data: []byte("entry")}, rpc.Quorum(quorum)).Wait())
		must(result.Wait(t.Context()))
	}
	add(2)
	check(g.Remove(targets[1]))
	add(1)
	check(first.copyEntries(t.Context(), targets[0], 0, 2))
	_ = g.Shutdown(t.Context()) // which names replica 0
	c.Kill(2)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	w := must(openWriter(ctx, targets))
	defer w.close()
	if number, err := w.append(ctx, []byte("after")).wait(); number != 3 || err != nil {
		t.Errorf("the next append gave %d, %v", number, err)
	}
}

package group_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func TestTwoMembersThatLostTheirStateAreAdmitted(t *testing.T) {
	t.Parallel()
	each(t, []string{"same writer", "new writer"}, func(t *testing.T, writer string) {
		r, disks := newDurableRig(t)
		r.dial(mcast.FanOut, named).call(1)
		for i := 1; i <= 2; i++ {
			r.Kill(i)
		}
		for i := 1; i <= 2; i++ {
			disks[i] = new(disk)
			r.Restart(i)
		}
		if writer == "new writer" {
			_ = r.group.Close()
			r.dial(mcast.FanOut, named)
		}
		r.awaitBehind(1)
		r.awaitBehind(2)
		r.admit(1, 1)
		r.admit(2, 1)
		r.call(1)
		r.wantAll()
	})
}

// While the writer waits for member 2, a newer one takes over with that and member 1. Then member 2
// loses its disk, and has promised nothing when the first writer reaches it.
func TestATakeoverDoesNotCountAMemberThatForgotANewerWriter(t *testing.T) {
	t.Parallel()
	r, disks := newDurableRig(t)
	r.dial(mcast.FanOut, named).wantShutdown() // the log is empty, so a new disk needs no admission
	r.Kill(2)
	disks[2] = new(disk)
	disks[2].asked = sync.OnceFunc(func() {
		testutil.Eventually(t, "the other promises", func() bool { return disks[0].saved().Term == 2 && disks[1].saved().Term == 2 })
		group.ServerOf(r.servers[1]).Hear("log", 3)
	})
	r.Restart(2)
	g, err := rpc.DialGroup(r.ctx, r.Targets("rc"), named, steady, rpc.GroupMode(mcast.FanOut))
	if err == nil { // the grace for member 2 ran out, so it is a latecomer
		defer g.Close()
		for s := range g.Watch(r.ctx) {
			err = s.Cause
			if s.Members[2].State != mcast.Down {
				break
			}
		}
	}
	if !errors.Is(err, mcast.ErrFenced) {
		t.Errorf("the older writer got %v", err)
	}
}

func TestAnAdmissionFindsANewerWriter(t *testing.T) {
	t.Parallel()
	r, disks := newDurableRig(t)
	r.dial(mcast.FanOut, named).call(1)
	r.Kill(2)
	disks[2] = new(disk)
	r.Restart(2)
	r.awaitBehind(2)
	group.ServerOf(r.servers[1]).Hear("log", 2)
	wantCode(t, r.group.Admit(r.ctx, r.Targets("rc")[2], 1), codes.Aborted, "in term 2")
}

func TestAnInterceptorDecidesWhoMayTakeANameOver(t *testing.T) {
	t.Parallel()
	var claims atomic.Int32
	r := newRig(t, 3, rpc.InterceptUnary(func(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		if !slices.Equal(metadata.ValueFromIncomingContext(ctx, "user"), []string{"owner"}) {
			return nil, status.Error(codes.PermissionDenied, "not the owner")
		}
		if m.Name == "/verbatim.Group/Claim" && req == "log" {
			claims.Add(1)
		}
		return next(ctx, req)
	}))
	asOwner := func(ctx context.Context) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "user", "owner")
	}
	r.dial(mcast.FanOut, named, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		return next(asOwner(ctx), req)
	})).call(1)
	if claims.Load() < 3 {
		t.Errorf("the servers saw %d claims of the name", claims.Load())
	}

	_, err := rpc.DialGroup(r.ctx, r.Targets("rc"), named)
	wantCode(t, err, codes.Unavailable, "not the owner")
	r.call(1)

	// The metadata may also be in the context of DialGroup.
	g, err := rpc.DialGroup(asOwner(r.ctx), r.Targets("rc"), named, steady, rpc.GroupMode(mcast.FanOut))
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	if s := g.Status(); s.Term != 2 {
		t.Errorf("the owner's second group is %+v", s)
	}
}

package group_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A succession is a rig whose writers follow each other, with a name or without.
type succession struct {
	*rig
	name string
	opts []rpc.GroupOption
}

// eachSuccession runs f for each way in which members remember a writer.
func eachSuccession(t *testing.T, f func(*testing.T, succession)) {
	each(t, []string{"no name", "a name", "replicas"}, func(t *testing.T, kind string) {
		s := succession{name: "log", opts: []rpc.GroupOption{named}}
		if kind == "no name" {
			s = succession{}
		}
		if kind == "replicas" {
			s.rig, _ = newDurableRig(t)
		} else {
			s.rig = newRig(t, 3)
		}
		f(t, s)
	})
}

// failCalls has a member's handler run these calls as it does others, and then fail them.
func (r *rig) failCalls(i int, ids ...uint64) {
	member := r.replicas[i]
	member.mu.Lock()
	defer member.mu.Unlock()
	hook := member.hook
	member.hook = func(ctx context.Context, req view) (err error) {
		if hook != nil {
			err = hook(ctx, req)
		}
		if slices.Contains(ids, req.Id()) {
			return status.Error(codes.NotFound, "on purpose")
		}
		return err
	}
}

// awaitRun waits until every server has answered the latest call, whether or not the writer has heard.
func (s succession) awaitRun() {
	testutil.Eventually(s.t, "the calls to run", func() bool {
		return !slices.ContainsFunc(s.servers, func(server *rpc.Server) bool {
			return group.ServerOf(server).Progress(s.name, group.SenderOf(s.group)).Position != s.group.Status().Position
		})
	})
}

// replaceWriter closes the group, and checks whom the next finds behind.
func (s succession) replaceWriter(behind ...int) {
	s.t.Helper()
	old := group.SenderOf(s.group)
	_ = s.group.Close()
	testutil.Eventually(s.t, "the members to notice", func() bool {
		return !slices.ContainsFunc(s.servers, func(server *rpc.Server) bool { return group.ServerOf(server).Progress(s.name, old).Connected })
	})
	s.dial(mcast.FanOut, s.opts...)
	for i := range s.servers {
		m := s.awaitMember(i, "judged", func(m mcast.MemberStatus) bool { return m.Behind || m.State != mcast.Down })
		if m.Behind != slices.Contains(behind, i) {
			s.t.Fatalf("member %d is %+v, where %v are behind", i, m, behind)
		}
	}
}

// The writer hears nothing of member 2 from its failure on, and so cannot tell it.
func TestAFailureOutlastsAWriterThatNeverHeardOfIt(t *testing.T) {
	t.Parallel()
	eachSuccession(t, func(t *testing.T, s succession) {
		s.failCalls(2, 2)
		s.dial(mcast.FanOut, s.opts...).call(1)
		group.SenderOf(s.group).Deafen(2)
		s.call(1, rpc.Quorum(2))
		s.call(1, rpc.Quorum(2))
		s.awaitRun()
		for range 2 {
			s.replaceWriter(2)
			if m := s.wait(s.call(1, rpc.Quorum(2)))[2]; !errors.Is(m.Err, mcast.ErrBehind) {
				t.Errorf("the member that failed gave %+v", m)
			}
			_ = s.group.Shutdown(s.ctx) // which names it
		}
		s.replaceWriter(2)
		s.admit(2, s.group.Status().Position)
		s.call(1)
		s.replaceWriter()
	})
}

// Call 2 creates something, and call 3 does so again, which only the member that failed call 2 can.
func TestAMemberThatDiffersIsNoWitnessOfLaterCalls(t *testing.T) {
	t.Parallel()
	eachSuccession(t, func(_ *testing.T, s succession) {
		s.failCalls(0, 3)
		s.failCalls(1, 3)
		s.failCalls(2, 2)
		s.dial(mcast.FanOut, s.opts...).call(1)
		group.SenderOf(s.group).Deafen(2)
		s.call(1, rpc.Quorum(2))
		s.start(s.ctx, 1, rpc.Quorum(2))
		s.awaitRun()
		s.replaceWriter(2)
	})
}

func TestAFailureOutlastsAWriterThatNeverReachedItsMember(t *testing.T) {
	t.Parallel()
	eachSuccession(t, func(t *testing.T, s succession) {
		s.failCalls(2, 2)
		s.dial(mcast.FanOut, s.opts...).call(1)
		group.SenderOf(s.group).Deafen(2)
		s.call(1, rpc.Quorum(2))
		s.awaitRun()
		between, err := rpc.DialGroup(s.ctx, s.Targets("rc")[:2], append(s.opts, rpc.GroupMode(mcast.FanOut), steady)...)
		if err != nil {
			t.Fatal(err)
		}
		_ = between.Close()
		s.replaceWriter(2)
	})
}

// The first writer's last call is interrupted everywhere, and the second gives its number to another.
func TestAFailureIsNotHeldAgainstALaterCallOfItsNumber(t *testing.T) {
	t.Parallel()
	r, disks := newDurableRig(t)
	s := succession{rig: r, name: "log", opts: []rpc.GroupOption{named}}
	s.dial(mcast.FanOut, named).call(1)
	var running sync.WaitGroup
	for i, member := range s.replicas {
		running.Add(1)
		member.setHook(func(ctx context.Context, _ view) error {
			member.setHook(disks[i].record)
			running.Done()
			<-ctx.Done()
			return ctx.Err()
		})
	}
	s.start(s.ctx, 1)
	running.Wait()
	s.replaceWriter()
	s.call(1)
	for i, server := range s.servers {
		if p := group.ServerOf(server).Progress(s.name, group.SenderOf(s.group)); len(p.Failed) > 0 {
			t.Errorf("member %d has %+v", i, p)
		}
	}
}

func TestFailuresThatTheWriterLetPassAreHeldAgainstNobody(t *testing.T) {
	t.Parallel()
	eachSuccession(t, func(_ *testing.T, s succession) {
		// All fail more calls than they remember, and then all but member 0 fail one.
		const shared = 300
		s.failCalls(0, span(1, shared)...)
		s.failCalls(1, span(1, shared+1)...)
		s.failCalls(2, span(1, shared+1)...)
		s.dial(mcast.FanOut, s.opts...)
		for range shared + 1 {
			s.start(s.ctx, 1, rpc.Quorum(2))
		}
		s.wantShutdown()
		s.replaceWriter()
	})
}

// Member 2 knows nothing of the call that all failed, which does not mean that it carried that out.
func TestAnAdmittedMemberIsNoWitnessOfEarlierCalls(t *testing.T) {
	t.Parallel()
	eachSuccession(t, func(t *testing.T, s succession) {
		for i := range s.replicas {
			s.failCalls(i, 1)
		}
		s.dial(mcast.FanOut, s.opts...).start(s.ctx, 1)
		s.call(1)
		target := s.Targets("rc")[2]
		if err := errors.Join(s.group.Remove(target), s.group.Admit(s.ctx, target, 2)); err != nil {
			t.Fatal(err)
		}
		s.replaceWriter()
	})
}

package group_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

var named = rpc.GroupName("log")

// A disk outlasts its member's restarts.
type disk struct {
	mu           sync.Mutex
	promise      rpc.Promise
	term, number uint64
	failure      error
	// asked, if set, runs before it gives its position.
	asked func()
}

func (d *disk) Save(p rpc.Promise) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure == nil {
		d.promise = p
	}
	return d.failure
}

func (d *disk) Position() (term, number uint64, _ error) {
	if d.asked != nil {
		d.asked()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.term, d.number, nil
}

func (d *disk) saved() rpc.Promise {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.promise
}

func (d *disk) record(ctx context.Context, _ view) error {
	info, _ := rpc.InfoOf(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.term, d.number = info.Conn.Group.Term, rpc.CallNumber(ctx)
	return nil
}

// newDurableRig has three members with disks, which a test may replace before a restart.
func newDurableRig(t *testing.T) (*rig, []*disk) {
	disks := []*disk{{}, {}, {}}
	r := newRigWith(t, 3, func(i int, srv *rpc.Server, member *replica) {
		member.setHook(disks[i].record)
		srv.RegisterReplica("log", disks[i], disks[i].saved())
	})
	return r, disks
}

func (r *rig) wantNoTakeover() {
	r.t.Helper()
	_, err := rpc.DialGroup(r.ctx, r.Targets("rc"), named, rpc.GroupMode(mcast.FanOut))
	wantCode(r.t, err, codes.Unavailable, "needs all members, or a majority")
}

func TestANewerWriterFencesTheOlder(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode, named)
		r.call(1)
		older := r.group
		if s := r.dial(mode, named).group.Status(); s.Term != 2 || s.Position != 1 || s.Name != "log" {
			t.Errorf("the newer writer is %+v", s)
		}
		_, err := rpc.CallGroup[view](r.ctx, older, unary, &note{Id: 99}, rpc.Quorum(1))
		wantCode(t, err, codes.Aborted, "in term 2")
		for range older.Watch(r.ctx) {
			continue
		}
		if cause := older.Status().Cause; !errors.Is(err, mcast.ErrFenced) || !errors.Is(cause, mcast.ErrFenced) {
			t.Errorf("the older writer got %v, and has the cause %v", err, cause)
		}
		if n := r.call(mib).Number(); n != 2 {
			t.Errorf("the newer writer's first call has the number %d", n)
		}
		r.wantAll()
		if _, epochs := r.replicas[0].seen(); epochs[1].Name != "log" || epochs[1].Term != 2 {
			t.Errorf("handlers saw %+v", epochs)
		}
	})
}

func TestANewWriterLearnsWhoLacksWhat(t *testing.T) {
	t.Parallel()
	r, _ := newDurableRig(t)
	r.dial(mcast.FanOut, named).call(1)
	r.Kill(2)
	r.call(1, rpc.Quorum(2))
	_ = r.group.Close()
	for i := range 3 {
		r.Restart(i)
	}
	s := r.dial(mcast.FanOut, named).group.Status()
	if m := s.Members; s.Position != 2 || s.Term != 2 || m[0].Behind || m[1].Behind || !m[2].Behind || m[2].Position != 1 {
		t.Fatalf("the group is %+v", s)
	}
	r.call(1, rpc.Quorum(2))
	r.admit(2, 2)
	r.call(1)
	r.wantRan(2, 1, 3, 4)
}

func TestAReplicaThatRestartsIsReplayedTo(t *testing.T) {
	t.Parallel()
	r, _ := newDurableRig(t)
	r.dial(mcast.FanOut, named).call(1)
	r.Kill(2)
	r.awaitUp(2, false)
	r.call(1, rpc.Quorum(2))
	r.Restart(2)
	r.awaitUp(2, true)
	r.call(1)
	r.wantAll()
}

// The group holds its first call for member 2, and so could replay it to member 1 too.
func TestAMemberThatRestartsWithoutAReplicaRunsNoCallTwice(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5).dial(mcast.FanOut, named)
	r.Kill(2)
	r.awaitUp(2, false)
	r.call(1, rpc.Quorum(4))
	r.Restart(1)
	if m := r.awaitMember(1, "back", func(m mcast.MemberStatus) bool { return m.Behind || m.Epoch > 1 && m.State != mcast.Down }); !m.Behind {
		t.Errorf("the member is %+v", m)
	}
	r.wantRan(1, 1)
}

// The member has as many calls as the others, but its last is one that they never got.
func TestACallThatWasLeftOutPutsItsMemberBehind(t *testing.T) {
	t.Parallel()
	r, _ := newDurableRig(t)
	r.dial(mcast.FanOut, named).call(1)
	r.Kill(0)
	r.Kill(1)
	r.call(1, rpc.Quorum(1))
	_ = r.group.Close()
	r.Kill(2)
	r.Restart(0)
	r.Restart(1)
	if n := r.dial(mcast.FanOut, named).call(1, rpc.Quorum(2)).Number(); n != 2 {
		t.Errorf("the second writer's first call has the number %d", n)
	}
	r.Restart(2)
	if m := r.awaitBehind(2); !strings.Contains(m.Cause.Error(), "number 2 of term 1") {
		t.Errorf("the member is %+v", m)
	}
}

func TestAMemberThatLostItsStateDoesNotMakeAMajority(t *testing.T) {
	t.Parallel()
	r, disks := newDurableRig(t)
	r.Kill(2)
	r.wantNoTakeover() // all are new
	r.Restart(2)
	r.dial(mcast.FanOut, named)
	r.Kill(2)
	r.call(1, rpc.Quorum(2))
	_ = r.group.Close()

	// Only member 0 has the call now.
	disks[1] = new(disk)
	r.Kill(0)
	r.Restart(1)
	r.Restart(2)
	r.wantNoTakeover()
	r.Restart(0)
	if s := r.dial(mcast.FanOut, named).group.Status(); s.Position != 1 {
		t.Fatalf("the group is %+v", s)
	}
	// It may also have lost a promise to a newer writer, which only both others can rule out.
	r.Kill(2)
	wantCode(t, r.group.Admit(r.ctx, r.Targets("rc")[1], 1), codes.Unavailable, "1 more that have kept their state")
	r.Restart(2)
	r.admit(2, 1)
	r.call(1, rpc.Quorum(2))
	finish := make(chan struct{})
	r.replicas[1].setHook(func(context.Context, view) error { <-finish; return nil })
	r.admit(1, 1)
	if disks[1].saved().Complete {
		t.Error("it is complete before its replay")
	}
	close(finish)
	r.wantShutdown()
	if !disks[1].saved().Complete {
		t.Error("the group has shut down before the member knew that it is complete")
	}
}

// Only members 0 and 1 have the second call, and their writer ends in the middle of the third.
func TestANewWriterKeepsWhatInterruptedMembersAcknowledged(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3).dial(mcast.FanOut, named)
	r.call(1)
	if err := r.group.Remove(r.Targets("rc")[2]); err != nil {
		t.Fatal(err)
	}
	r.call(1)
	var running sync.WaitGroup
	for _, replica := range r.replicas[:2] {
		running.Add(1)
		replica.setHook(func(ctx context.Context, _ view) error {
			replica.setHook(nil)
			running.Done()
			<-ctx.Done()
			return ctx.Err()
		})
	}
	rpc.CallGroupAsync[view, view](r.ctx, r.group, unary, &note{Id: 99})
	running.Wait()
	_ = r.group.Close()

	if s := r.dial(mcast.FanOut, named).group.Status(); s.Position != 2 || !s.Members[2].Behind {
		t.Errorf("the group is %+v", s)
	}
	r.admit(0, r.group.Status().Position)
	r.admit(1, r.group.Status().Position)
	r.call(1, rpc.Quorum(2))
}

func TestAMemberThatFailsItsReplayIsNotComplete(t *testing.T) {
	t.Parallel()
	r, disks := newDurableRig(t)
	r.dial(mcast.FanOut, named).call(1)
	r.Kill(1)
	r.awaitUp(1, false)
	r.call(1, rpc.Quorum(2))
	disks[1] = new(disk)
	r.Restart(1)
	r.awaitBehind(1)
	r.replicas[1].setHook(func(ctx context.Context, req view) error {
		return errors.Join(disks[1].record(ctx, req), errors.New("on purpose"))
	})
	r.admit(1, 1)
	epoch := r.awaitBehind(1).Epoch
	r.Restart(1)
	r.awaitMember(1, "back", func(m mcast.MemberStatus) bool { return m.Epoch > epoch && m.State != mcast.Down })
	if disks[1].saved().Complete {
		t.Error("it would count toward a new writer's majority")
	}
	r.admit(1, 2)
	if !disks[1].saved().Complete {
		t.Error("its admission has not made it complete")
	}
}

func TestAPromiseOutlastsARestart(t *testing.T) {
	t.Parallel()
	r, _ := newDurableRig(t)
	older := r.dial(mcast.FanOut, named, rpc.ManualRejoin()).group
	for i := range 3 {
		r.Restart(i)
		r.awaitUp(i, false)
	}
	r.dial(mcast.FanOut, named).Restart(0)
	wantCode(t, older.Add(r.ctx, r.Targets("rc")[0]), codes.Aborted, "in term 2")
}

func TestAPromiseThatCannotBeSavedIsNotMade(t *testing.T) {
	t.Parallel()
	r, disks := newDurableRig(t)
	disks[0].failure = errors.New("the disk is full")
	_, err := rpc.DialGroup(r.ctx, r.Targets("rc"), named)
	wantCode(t, err, codes.Unavailable, "the disk is full")
}

func TestMistakesWithNamesAreNamed(t *testing.T) {
	t.Parallel()
	targets := []string{"127.0.0.1:1"}
	_, err := rpc.DialGroup(t.Context(), targets, named, rpc.Commutative())
	wantCode(t, err, codes.InvalidArgument, "drop one")
	for _, name := range []string{strings.Repeat("n", 257), "\xff"} {
		_, err = rpc.DialGroup(t.Context(), targets, rpc.GroupName(name))
		wantCode(t, err, codes.InvalidArgument, "UTF-8 of at most 256 bytes")
	}
}

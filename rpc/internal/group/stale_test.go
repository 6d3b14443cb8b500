package group_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func (r *rig) sender() uint64 {
	_, epochs := r.replicas[0].seen()
	return epochs[len(epochs)-1].Sender
}

// failOnce has a member's handler fail a call that the other two carry out.
func (r *rig) failOnce(i int) {
	r.replicas[i].setHook(refuse(codes.ResourceExhausted))
	r.wait(r.call(1, rpc.Quorum(2)))
	r.replicas[i].setHook(nil)
}

// stop is the first admission of a member that has had calls while it was behind.
func (r *rig) stop(i int) {
	r.t.Helper()
	s := r.group.Status()
	wantCode(r.t, r.group.Admit(r.ctx, s.Members[i].Target, s.Position), codes.FailedPrecondition, "still getting calls")
}

// restartSender closes the group, and dials another once the members have noticed.
func (r *rig) restartSender() {
	r.t.Helper()
	if err := r.group.Close(); err != nil {
		r.t.Fatal(err)
	}
	for i := range r.servers {
		r.awaitConnections(i, 0)
	}
	r.dial(mcast.FanOut)
}

func TestANewSenderKnowsWhoLacksAnEarlierOnesCalls(t *testing.T) {
	t.Parallel()
	for name, fallBehind := range map[string]func(*rig){
		"empty":   func(r *rig) { r.Restart(2) },
		"lagging": func(r *rig) { _ = r.group.Remove(r.Targets("rc")[2]); r.call(1) },
		"failed": func(r *rig) {
			r.failOnce(2)
			testutil.Eventually(r.t, "it to hear of that", func() bool {
				_, stale := group.ServerOf(r.servers[2]).Connections(r.sender())
				return stale
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3).dial(mcast.FanOut)
			r.call(1)
			fallBehind(r)
			for range 2 {
				r.restartSender()
				if m := r.group.Status().Members; m[0].Behind || m[1].Behind || !m[2].Behind {
					t.Fatalf("the members are %+v", m)
				}
				r.wantStale()
				if _, epochs := r.replicas[2].seen(); epochs[len(epochs)-1].First == 1 {
					t.Error("its handlers are told of no gap")
				}
			}
			r.stop(2)
			r.admit(2, r.group.Status().Position)
			r.call(1)
			r.restartSender()
			r.call(1)
			r.wantShutdown()
		})
	}
}

// wantStale checks that member 2 does not speak for the group, though it answers first.
func (r *rig) wantStale() {
	r.t.Helper()
	for i := range 2 {
		r.replicas[i].setHook(func(context.Context, view) error {
			testutil.Eventually(r.t, "the stale answer", func() bool { s := r.group.Status(); return s.Members[2].Position == s.Position })
			return nil
		})
		defer r.replicas[i].setHook(nil)
	}
	if res := r.call(1); res.Reply().Text() == r.replicas[2].name {
		r.t.Error("it supplied the reply of a call that needs all")
	}
	res := r.call(1, rpc.Quorum(1))
	if m := r.wait(res)[2]; res.Reply().Text() == r.replicas[2].name || !errors.Is(m.Err, mcast.ErrBehind) {
		r.t.Errorf("it counted toward a quorum of one: %+v", m)
	}
}

func TestANewSenderFindsLevelMembersLevel(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3).dial(mcast.FanOut)
	for range 20 {
		r.call(1, rpc.Quorum(2))
		_, _ = r.swap(2) // all refuse it, and some may not hear that they are to skip it
		r.wantShutdown()
		r.dial(mcast.FanOut)
	}
	r.wantAll()
}

func TestAMemberThatFailedAWriteDoesNotSpeakForTheGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3).dial(mcast.FanOut)
	for _, replica := range r.replicas {
		replica.setHook(refuse(codes.NotFound))
	}
	res, err := r.try(r.ctx, 1) // an error that all give is held against none
	wantCode(t, err, codes.NotFound, "no room")
	r.wait(res)
	r.replicas[0].setHook(nil)
	r.replicas[1].setHook(nil)
	r.failOnce(2)
	r.wantStale()
	r.wantShutdown(2)
}

// Member 2 fails a call and runs the next, member 0 runs both, and member 1 has yet to answer.
func TestAMemberThatFailedACallCountsOnlyOnceAnotherAgrees(t *testing.T) {
	t.Parallel()
	each(t, []bool{false, true}, func(t *testing.T, agrees bool) {
		r := newRig(t, 3).dial(mcast.FanOut)
		failFirst := func(_ context.Context, req view) error {
			if req.Id() == 1 {
				return status.Error(codes.NotFound, "on purpose")
			}
			return nil
		}
		r.replicas[2].setHook(failFirst)
		if agrees {
			r.replicas[1].setHook(failFirst)
		}
		r.Pause(1)
		r.start(r.ctx, 1, rpc.Quorum(2))
		second := r.start(r.ctx, 1, rpc.Quorum(2))
		r.start(r.ctx, 1, rpc.Quorum(2))
		testutil.Eventually(t, "the answers", func() bool {
			ids, _ := r.replicas[2].seen()
			m := r.group.Status().Members
			return len(ids) == 3 && m[0].Position == 3 && m[2].Position > 0
		})
		select {
		case <-second.Done():
			t.Error("the second call has its quorum")
		default:
		}
		r.Resume(1)
		res, err := second.Wait()
		if m := r.wait(res)[2]; err != nil || (m.Err == nil) != agrees || r.group.Status().Members[2].Behind == agrees {
			t.Errorf("the call gave %v, and the member %+v", err, m)
		}
	})
}

func TestAFailureWhoseReplyWasLostStillCounts(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	p := r.dialThroughProxy(mcast.FanOut)
	r.replicas[2].setHook(func(_ context.Context, req view) error {
		if req.Id() == 1 {
			p.stopped.Lock()
			return errors.New("on purpose")
		}
		return nil
	})
	r.call(1, rpc.Quorum(2))
	testutil.Eventually(t, "the failure", func() bool { return group.ServerOf(r.servers[2]).Position(r.sender()) == 1 })
	p.setCut(false)
	p.stopped.Unlock()
	if m := r.awaitBehind(2); !strings.Contains(m.Cause.Error(), "it failed call 1") {
		t.Errorf("the member is %+v", m)
	}
}

// Member 2 fails a call and restarts while member 1 has yet to answer, so it is given that call again.
func TestAFailureThatARestartUndidDoesNotCount(t *testing.T) {
	t.Parallel()
	r, _ := newDurableRig(t)
	r.dial(mcast.FanOut, named, rpc.MaxLag(mib, 100*forever)).call(1)
	r.replicas[2].setHook(refuse(codes.Internal))
	r.Pause(1)
	r.start(r.ctx, 1, rpc.Quorum(2))
	testutil.Eventually(t, "the answers", func() bool {
		m := r.group.Status().Members
		return m[0].Position == 2 && m[2].Position == 2
	})
	r.Kill(2)
	r.awaitUp(2, false)
	r.Restart(2)
	r.awaitUp(2, true)
	if err := r.group.Remove(r.Targets("rc")[1]); err != nil {
		t.Fatal(err)
	}
	r.call(1)
	if m := r.group.Status().Members[1]; m.Behind {
		t.Errorf("the member is %+v", m)
	}
}

// A member's state is the list of its calls. One call runs there after the first copy: either a
// later one, or the last that the copy has, if the member lags.
func TestAdmitRepeatsNoCallOnAMemberThatDiffers(t *testing.T) {
	t.Parallel()
	each(t, []string{"later call", "lag"}, func(t *testing.T, kind string) {
		r := newRig(t, 4).dial(mcast.FanOut)
		r.Kill(3) // so that the group holds its calls, and could replay them
		r.awaitUp(3, false)
		target, member := r.Targets("rc")[2], r.replicas[2]
		copyState := func() uint64 {
			state, _ := r.replicas[0].seen()
			member.mu.Lock()
			defer member.mu.Unlock()
			member.ids = state
			return uint64(len(state))
		}
		r.failOnce(2)
		var copied uint64
		if kind == "lag" {
			r.Pause(2)
			r.call(1, rpc.Quorum(2))
			copied = copyState()
			r.Resume(2)
		} else {
			copied = copyState()
			r.call(1, rpc.Quorum(2))
		}
		testutil.Eventually(t, "the call to run", func() bool { return r.group.Status().Members[2].Position == r.last })
		err := r.group.Admit(r.ctx, target, copied)
		if errors.Is(err, mcast.ErrBehind) {
			copied = copyState()
			r.call(1, rpc.Quorum(2))
			err = r.group.Admit(r.ctx, target, copied)
		}
		if err != nil {
			t.Fatal(err)
		}
		r.call(1, rpc.Quorum(3))
		r.wantAll(0, 1, 2)
	})
}

// The first admission stops the member after its caller has given up, and so tells nobody to copy again.
func TestAnAdmissionThatIsAbandonedDoesNotCountAsTheFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3).dial(mcast.FanOut)
	r.failOnce(1)
	running, finish := make(chan struct{}), make(chan struct{})
	r.replicas[1].setHook(func(context.Context, view) error { close(running); <-finish; return nil })
	r.call(1, rpc.Quorum(2))
	<-running
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	wantCode(t, r.group.Admit(ended, r.Targets("rc")[1], r.last), codes.Canceled, "admit")
	close(finish)
	r.awaitBehind(1)
	r.stop(1)
	r.admit(1, r.last)
}

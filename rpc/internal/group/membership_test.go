package group_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// The replica checks that no two of its handlers run at once.
func TestAMemberThatIsRemovedAndAddedStartsItsNextEpoch(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.FanOut, rpc.Commutative())
	started, finish := make(chan struct{}, 2), make(chan struct{})
	r.replicas[1].setHook(func(context.Context, view) error { started <- struct{}{}; <-finish; return nil })
	r.call(1, rpc.Quorum(1))
	<-started
	target := r.Targets("rc")[1]
	added := make(chan error)
	go func() { added <- errors.Join(r.group.Remove(target), r.group.Add(r.ctx, target)) }()
	r.awaitConnections(1, 2)
	close(finish)
	if err := <-added; err != nil {
		t.Error(err)
	}
	r.call(1)
	if _, epochs := r.replicas[1].seen(); len(epochs) != 2 || epochs[1].Epoch != 2 {
		t.Errorf("its epochs were %+v", epochs)
	}
}

func TestAddsOfOneMemberAllSucceed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2)
	r.Kill(1)
	r.dial(mcast.FanOut, rpc.ManualRejoin()).Restart(1)
	var adds sync.WaitGroup
	for range 4 {
		adds.Go(func() {
			if err := r.group.Add(r.ctx, r.Targets("rc")[1]); err != nil {
				t.Error(err)
			}
		})
	}
	adds.Wait()
}

func TestAServerWithTwoNamesCountsOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut, rpc.ManualRejoin())
	r.call(1)
	wantCode(t, r.group.Add(r.ctx, r.Targets("tcp")[0]), codes.Unavailable, "under another name")
	res, err := r.try(r.ctx, 1, rpc.Quorum(2))
	wantCode(t, err, codes.Unavailable, "under another name")
	if rpc.NotExecuted(err) {
		r.last--
	}
	r.wait(res)
	r.wantAll()
}

// A call that the server refused would be a gap.
func TestCallsAreNotRefusedForMaxConcurrentCalls(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newVerboseRig(t, 2, rpc.MaxConcurrentCalls(1)).dial(mode)
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				if _, err := rpc.CallGroup[view](r.ctx, r.group, unary, &note{}); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
	})
}

func TestStatusSaysWhyTheSwitchIsNotUsed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2)
	r.KillSwitch()
	s := r.dial(mcast.Auto).group.Status()
	if s.Mode != mcast.Multicast || s.Cause == nil || !strings.Contains(s.Cause.Error(), r.Switch().Addr().String()) {
		t.Errorf("the group is %+v", s)
	}
}

func TestEndlessPatience(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.Switched, rpc.Patience(math.MaxInt64), rpc.MaxLag(math.MaxInt64, math.MaxInt64))
	r.call(1)
	r.wantAll()
}

package group_test

import (
	"context"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// swapper serves a method that a replica does not.
type swapper struct {
	testsvc.UnimplementedBlocksServer
	calls atomic.Int32
}

func (s *swapper) Swap(context.Context, testsvc.BlockView) (*testsvc.Block, error) {
	s.calls.Add(1)
	return &testsvc.Block{}, nil
}

func (r *rig) serveSwap(i int) *swapper {
	s := new(swapper)
	testsvc.RegisterBlocksServer(r.servers[i], s)
	return s
}

func (r *rig) swap(quorum int) (*rpc.GroupResult[testsvc.BlockView], error) {
	return testsvc.NewBlocksGroupClient(r.group).Swap(r.ctx, &testsvc.Block{}, rpc.Quorum(quorum))
}

func TestAMemberThatRefusesACallRunsNoLaterOne(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode)
		r.serveSwap(0)
		r.serveSwap(1)
		r.Pause(2) // so that the later call is there when it refuses
		swapped, err := r.swap(2)
		if err != nil {
			t.Fatal(err)
		}
		later := r.call(1, rpc.Quorum(2))
		r.Resume(2)
		if m := r.wait(later)[2]; m.Err == nil {
			t.Errorf("the later call gave %+v", m)
		}
		if m := swapped.Members()[2]; rpc.NotExecuted(m.Err) {
			t.Errorf("a call that will be offered again gave %+v", m)
		}
		r.wantRan(2)

		s := r.serveSwap(2)
		testutil.Eventually(t, "the replay", func() bool { return r.group.Status().Members[2].Position == 2 })
		r.wantAll()
		r.wantShutdown()
		if s.calls.Load() != 1 {
			t.Errorf("it ran the call %d times", s.calls.Load())
		}
	})
}

func TestACallThatAllRefuseIsSkipped(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3)
		p := r.dialThroughProxy(mode)
		_, err := r.swap(3)
		wantCode(t, err, codes.Unimplemented, "no method")
		if !rpc.NotExecuted(err) {
			t.Error("a call that all refused is said to have run")
		}
		r.call(1)

		// A member that was away skips it too, though it could run it.
		s := r.serveSwap(2)
		p.setCut(true)
		r.awaitUp(2, false)
		_, err = r.swap(2)
		wantCode(t, err, codes.Unimplemented, "no method")
		p.setCut(false)
		r.awaitUp(2, true)
		r.call(1)
		r.wantAll()
		r.wantShutdown()
		if s.calls.Load() != 0 {
			t.Error("the member that was away ran it")
		}
	})
}

func TestAMemberThatAloneRunsACallIsBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3).dial(mcast.FanOut)
	r.serveSwap(2)
	r.Pause(2)
	_, err := r.swap(2)
	wantCode(t, err, codes.Unimplemented, "no method")
	later := r.call(1, rpc.Quorum(2))
	r.Resume(2)
	if m := r.wait(later)[2]; m.Err == nil {
		t.Errorf("its answer to a later call counts: %+v", m)
	}
	r.awaitBehind(2)
	r.wantShutdown(2)
}

func TestACallThatIsCancelledBeforeItsHandlerStartsIsReplayed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.FanOut)
	r.call(1)
	group.ServerOf(r.servers[1]).CancelCalls(r.sender())
	wantCode(t, r.wait(r.call(1, rpc.Quorum(1)))[1].Err, codes.Canceled, "connection has ended")
	r.awaitMember(1, "back", func(m mcast.MemberStatus) bool { return m.Epoch > 1 && m.State != mcast.Down })
	r.wantShutdown()
	r.wantAll()
}

package group_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func refuse(code codes.Code) func(context.Context, view) error {
	return func(context.Context, view) error { return status.Error(code, "no room") }
}

func TestOnlyOKRepliesCount(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		// The group is commutative, so that a member still counts after it has failed a call.
		r := newRig(t, 3, rpc.Logger(slog.New(slog.DiscardHandler))).dial(mode, rpc.Commutative())
		r.replicas[0].setHook(refuse(codes.ResourceExhausted))
		members := r.wait(r.call(1, rpc.Quorum(2)))
		wantCode(t, members[0].Err, codes.ResourceExhausted, "no room")
		for i, m := range members {
			if !m.Done || m.Target != r.Targets("rc")[i] || i > 0 && m.Reply.Id() != 1 {
				t.Errorf("member %d gave %+v", i, m)
			}
		}
		res, err := r.try(r.ctx, 1)
		wantCode(t, err, codes.Unavailable, r.Targets("rc")[0]+": no room")
		r.wait(res)

		for _, hook := range []func(context.Context, view) error{
			refuse(codes.NotFound),
			func(context.Context, view) error { panic("no room") },
			func(context.Context, view) error { runtime.Goexit(); return nil },
		} {
			r.replicas[1].setHook(hook)
			res, err = r.try(r.ctx, 1, rpc.Quorum(2))
			wantCode(t, err, codes.Unavailable, "quorum of 2 in 3")
			r.wait(res)
		}
		r.wantAll()
	})
}

func TestStragglersOutliveTheCallersContext(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2).dial(mode)
		finish := make(chan struct{})
		r.replicas[1].setHook(func(ctx context.Context, _ view) error {
			<-finish
			if _, bounded := ctx.Deadline(); bounded || ctx.Err() != nil {
				return errors.New("the handler has the caller's deadline")
			}
			return rpc.SetTrailer(ctx, metadata.MD{"got": metadata.ValueFromIncomingContext(ctx, "key")})
		})
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(r.ctx, "key", "value"), forever)
		first, err := r.try(ctx, 1, rpc.Quorum(1))
		cancel()
		if err != nil {
			t.Fatal(err)
		}
		_, err = first.Wait(ctx)
		wantCode(t, err, codes.Canceled, "")
		_, err = r.try(ctx, 1)
		if !rpc.NotExecuted(err) {
			t.Errorf("a call whose context had ended gave %v", err)
		}
		r.last--
		ctx, cancel = context.WithCancel(r.ctx)
		second := r.start(ctx, 1)
		cancel()
		_, err = second.Wait()
		wantCode(t, err, codes.Canceled, "")

		close(finish)
		if err := r.group.Shutdown(r.ctx); err != nil {
			t.Error(err)
		}
		if m := first.Members()[1]; m.Err != nil || !slices.Equal(m.Trailer["got"], []string{"value"}) {
			t.Errorf("the straggler gave %+v", m)
		}
		r.wantAll()
		_, err = r.try(r.ctx, 1)
		wantCode(t, err, codes.Canceled, "closed")
	})
}

func TestAddAndRemove(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode)
		last := r.Targets("rc")[2]
		r.call(1)
		r.Pause(2)
		res := r.call(1, rpc.Quorum(2))
		if err := r.group.Remove(last); err != nil || r.group.Member(last) != nil {
			t.Errorf("Remove gave %v", err)
		}
		if m := r.wait(res)[2]; !errors.Is(m.Err, mcast.ErrRemoved) {
			t.Errorf("the removed member gave %+v", m)
		}
		wantCode(t, r.group.Remove(last), codes.NotFound, "not a member")
		if m := r.call(1).Members(); len(m) != 2 {
			t.Errorf("got %+v", m)
		}

		r.Restart(2)
		wantCode(t, r.group.Add(r.ctx, last), codes.FailedPrecondition, "restarted")
		r.admit(2, r.last)
		for range 2 {
			if err := r.group.Add(r.ctx, last); err != nil {
				t.Fatal(err)
			}
		}
		r.call(mib)
		r.await(mode, up(mode), up(mode), up(mode))
		r.wantAll(0, 1)
		reply, err := testsvc.NewNotesClient(r.group.Member(last)).Unary(r.ctx, &note{})
		if err != nil || reply.Text() != "plain" {
			t.Errorf("a read gave %v, %v", reply, err)
		}

		wantCode(t, r.group.Add(r.ctx, "nowhere"), codes.InvalidArgument, "host:port")
		r.Kill(2)
		wantCode(t, r.group.Add(r.ctx, r.Targets("ud")[2]), codes.Unavailable, "refused")
		if s := r.group.Status(); len(s.Members) != 4 {
			t.Errorf("the group is %+v", s)
		}
	})
}

func TestAReadFromAClosedGroupFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut)
	if err := r.group.Close(); err != nil {
		t.Fatal(err)
	}
	_, err := testsvc.NewNotesClient(r.group.Member(r.Targets("rc")[0])).Unary(r.ctx, &note{})
	wantCode(t, err, codes.Canceled, "closed")
}

func TestInterceptorsRunOnceAroundACall(t *testing.T) {
	t.Parallel()
	var replies []uint64
	r := newRig(t, 2).dial(mcast.FanOut, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		reply, err := next(ctx, req)
		replies = append(replies, reply.(view).Id())
		return reply, err
	}))
	if members := r.call(1).Members(); len(members) != 2 || !slices.Equal(replies, span(1, 1)) {
		t.Errorf("got %+v, and the interceptor %v", members, replies)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, rpc.MaxMessageSize(kib)).dial(mcast.Multicast)
	for _, n := range []int{0, -1, 3} {
		_, err := r.try(r.ctx, 1, rpc.Quorum(n))
		wantCode(t, err, codes.InvalidArgument, "not possible in a group of 2")
	}
	res, err := r.try(r.ctx, 2*kib)
	wantCode(t, err, codes.ResourceExhausted, "raise rpc.MaxMessageSize")
	if len(r.wait(res)) > 0 || !rpc.NotExecuted(err) {
		t.Errorf("got %+v", res.Members())
	}
	_, err = rpc.CallGroup[view](r.ctx, r.group, &rpc.Method{Name: "/no.Such/Method", Reply: unary.Reply}, nil)
	wantCode(t, err, codes.Unimplemented, "no method")
	r.last = 0
	r.call(1)
	r.wantAll()

	targets, member := r.Targets("rc"), r.Member(0).Addr()
	for _, c := range []struct {
		targets []string
		option  rpc.GroupOption
		code    codes.Code
		text    string
	}{
		{nil, steady, codes.InvalidArgument, "at least one member"},
		{[]string{targets[0], targets[0]}, steady, codes.InvalidArgument, "listed twice"},
		{[]string{targets[0], "nowhere"}, steady, codes.InvalidArgument, "host:port"},
		{targets, rpc.GroupMode("broadcast"), codes.InvalidArgument, "choose from switch"},
		{targets, rpc.GroupMode(mcast.Switched), codes.InvalidArgument, "rpc.Switch"},
		{targets, rpc.Switch("10.0.0.9"), codes.InvalidArgument, "host:port"},
		{targets, rpc.Patience(500), codes.InvalidArgument, "time.Millisecond"},
		{targets, rpc.MaxLag(0, 30), codes.InvalidArgument, "time.Millisecond"},
		{targets, rpc.MaxLag(-1, 0), codes.InvalidArgument, "negative"},
		{[]string{r.Switch().Addr().String()}, steady, codes.Unavailable, "no member can be reached"},
	} {
		_, err := rpc.DialGroup(r.ctx, c.targets, c.option)
		wantCode(t, err, c.code, c.text)
	}
	_, err = rpc.DialGroup(r.ctx, targets, rpc.GroupMode(mcast.Switched), rpc.Switch(member))
	wantCode(t, err, codes.Unavailable, "the switch "+member)
}

// Each member answers only after the one before it, so every order of answers is tried.
func TestAFailureHasTheCodeOfAQuorumAndAMajority(t *testing.T) {
	t.Parallel()
	const ok, taken, absent, none = codes.OK, codes.AlreadyExists, codes.NotFound, codes.Unavailable
	for _, c := range []struct {
		quorum  int
		answers []codes.Code
		want    codes.Code
	}{
		{3, []codes.Code{taken, ok, ok}, none},
		{3, []codes.Code{ok, ok, taken}, none},
		{3, []codes.Code{taken, taken, ok}, none},
		{3, []codes.Code{taken, absent, absent}, none},
		{3, []codes.Code{taken, taken, taken}, taken},
		{2, []codes.Code{taken, taken, ok}, taken},
		{2, []codes.Code{ok, taken, taken}, taken},
		{2, []codes.Code{taken, absent, absent}, absent},
		{2, []codes.Code{taken, absent, ok}, none},
		{1, []codes.Code{taken, absent, none}, none},
		{4, []codes.Code{taken, taken, ok, ok, ok}, none},
	} {
		t.Run(fmt.Sprint(c.quorum, c.answers), func(t *testing.T) {
			r := newRig(t, len(c.answers)).dial(mcast.FanOut)
			for i, code := range c.answers {
				r.replicas[i].setHook(func(context.Context, view) error {
					testutil.Eventually(t, "the answer before", func() bool { return i == 0 || r.group.Status().Members[i-1].Position == 1 })
					return status.Error(code, "on purpose")
				})
			}
			res, err := r.try(r.ctx, 1, rpc.Quorum(c.quorum))
			wantCode(t, err, c.want, "on purpose")
			r.wait(res)
		})
	}
}

func TestAFailureDoesNotWaitLongForItsCode(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.FanOut, hasty)
	r.replicas[0].setHook(refuse(codes.NotFound))
	r.Pause(1)
	_, err := r.try(r.ctx, 1)
	wantCode(t, err, codes.Unavailable, "no room")
	if r.ctx.Err() != nil {
		t.Error("the call waited for the paused member")
	}
}

func TestNotExecutedSpeaksOfEveryAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		_, _ = next(ctx, req)
		ended, cancel := context.WithCancel(ctx)
		cancel()
		return next(ended, req)
	}))
	if _, err := r.try(r.ctx, 1); err == nil || rpc.NotExecuted(err) {
		t.Errorf("a call whose first attempt ran gave %v, and is said not to have run", err)
	}
	r.wantAll()
}

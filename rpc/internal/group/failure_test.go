package group_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// hasty is for tests in which a group must lose patience.
var hasty = rpc.Patience(100 * time.Millisecond)

// A meddler stands between a sender and its feed.
type meddler struct {
	relay netip.AddrPort
	// While dark is set it drops all. It changes the next packet after spoil is set,
	// and mends its ICRC, as a faulty switch would.
	dark, spoil atomic.Bool
}

type meddledWire struct {
	softroce.Wire
	*meddler
}

func (r *rig) meddle() (*meddler, rpc.Option) {
	m := &meddler{relay: netip.MustParseAddrPort(r.Switch().Addr().String())}
	return m, rpc.Transports((&auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return meddledWire{w, m} }}).Transport("rc"))
}

func (w meddledWire) Send(now cc.Time, b *softroce.Batch) error {
	switch {
	case b.To != w.relay && !b.To.Addr().IsMulticast():
	case w.dark.Load():
		return nil
	case b.Segment > 1000 && w.spoil.CompareAndSwap(true, false):
		joined := b.Join(nil)
		joined[900]++
		netem.Reseal(joined[:b.Segment], w.Addr(), b.To)
		return w.Wire.Send(now, &softroce.Batch{To: b.To, Class: b.Class, Pieces: [][]byte{joined}, Segment: b.Segment, Size: b.Size})
	}
	return w.Wire.Send(now, b)
}

func TestTheSwitchDiesAndComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3).dial(mcast.Switched)
	for range 3 {
		for range 6 {
			r.call(300*kib, rpc.Quorum(1))
		}
		// This call is on its way when the switch goes.
		r.start(r.ctx, 8*mib)
		r.KillSwitch()
		r.call(mib)
		if s := r.await(mcast.FanOut, mcast.Unicast, mcast.Unicast, mcast.Unicast); s.Cause == nil {
			t.Error("the group does not say why it fans out")
		}
		r.RestartSwitch()
		r.await(mcast.Switched, mcast.Shared, mcast.Shared, mcast.Shared)
	}
	r.call(1)
	r.wantAll()
}

func TestAFeedGoesDark(t *testing.T) {
	t.Parallel()
	each(t, packetModes, func(t *testing.T, mode mcast.Mode) {
		t.Parallel()
		r := newRig(t, 3)
		m, meddling := r.meddle()
		r.dial(mode, meddling, hasty).call(mib)
		m.dark.Store(true)
		for _, size := range sizes {
			r.call(size)
		}
		r.await(mcast.FanOut, mcast.Unicast, mcast.Unicast, mcast.Unicast)
		_, err := rpc.DialGroup(r.ctx, r.Targets("rc"), rpc.GroupMode(mode), rpc.Switch(r.Switch().Addr().String()), meddling, hasty)
		wantCode(t, err, codes.Unavailable, "a probe did not reach it")
		m.dark.Store(false)
		r.await(mode, mcast.Shared, mcast.Shared, mcast.Shared)
		r.call(mib)
		r.wantAll()
	})
}

func TestDamageThatKeepsTheICRCIsCaught(t *testing.T) {
	t.Parallel()
	each(t, packetModes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2)
		m, meddling := r.meddle()
		r.dial(mode, meddling).wantDamageCaught(m)
	})
}

func (r *rig) wantDamageCaught(m *meddler) {
	r.call(1)
	m.spoil.Store(true)
	r.call(100 * kib)
	r.wantAll()
	testutil.Eventually(r.t, "a member to report the damage", func() bool {
		return slices.ContainsFunc(r.group.Status().Members, func(m mcast.MemberStatus) bool {
			return m.Cause != nil && strings.Contains(m.Cause.Error(), "damaged")
		})
	})
}

func TestAPausedMemberCatchesUp(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode, hasty)
		r.call(1)
		r.Pause(2)
		var res result
		for range 8 {
			res = r.call(mib, rpc.Quorum(2))
		}
		if s := r.await(mode, up(mode), up(mode), mcast.Unicast); s.Members[2].LagBytes < 8*mib {
			t.Errorf("the group is %+v", s)
		}
		if m := res.Members()[2]; m.Done {
			t.Errorf("the paused member gave %+v", m)
		}
		r.Resume(2)
		if m := r.wait(res)[2]; m.Err != nil || m.Reply.Id() != r.last {
			t.Errorf("the straggler gave %+v", m)
		}
		r.await(mode, up(mode), up(mode), up(mode))
		r.call(1)
		r.wantAll()
	})
}

func TestASlowHandlerDoesNotPaceTheQuorum(t *testing.T) {
	t.Parallel()
	each(t, sharedModes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode, hasty)
		// It runs one call for every two that return.
		steps := make(chan struct{}, 100)
		r.replicas[2].setHook(func(context.Context, view) error { <-steps; return nil })
		for range 20 {
			r.call(mib, rpc.Quorum(2))
			r.call(mib, rpc.Quorum(2))
			steps <- struct{}{}
		}
		r.await(mode, mcast.Shared, mcast.Shared, mcast.Unicast)
		close(steps)
		r.await(mode, mcast.Shared, mcast.Shared, mcast.Shared)
		r.call(1)
		r.wantAll()
	})
}

func TestALaggardIsEvictedAndAdmitted(t *testing.T) {
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		const bound = 4 * mib
		r := newRig(t, 3).dial(mode, hasty, rpc.MaxLag(bound, forever))
		r.call(1)
		r.Pause(2)
		held, first := mem.Held(), r.call(mib, rpc.Quorum(2))
		for range 40 {
			r.call(mib, rpc.Quorum(2))
			if grown := mem.Held() - held; grown > 6*bound {
				t.Fatalf("the group holds %d bytes", grown)
			}
		}
		if m := r.wait(first)[2]; !errors.Is(m.Err, mcast.ErrEvicted) || rpc.NotExecuted(m.Err) {
			t.Errorf("the paused member gave %+v", m)
		}
		_, err := r.try(r.ctx, 1)
		r.last--
		wantCode(t, err, codes.Unavailable, "quorum of 3 in 3")
		if !rpc.NotExecuted(err) {
			t.Error("a call without a quorum was sent")
		}

		r.Resume(2)
		r.awaitBehind(2)
		r.admit(2, r.last)
		if s := r.await(mode, up(mode), up(mode), up(mode)); s.Members[2].Epoch < 2 || s.Members[0].Epoch != 1 {
			t.Errorf("the group is %+v", s)
		}
		r.call(1)
		r.wantAll(0, 1)
		ids, epochs := r.replicas[2].seen()
		if prefix := ids[:len(ids)-1]; !slices.Equal(prefix, span(1, uint64(len(prefix)))) || ids[len(prefix)] != r.last {
			t.Errorf("the evicted member ran %v, want a prefix and then %d", ids, r.last)
		}
		if len(epochs) != 2 || epochs[1].Epoch < 2 || epochs[1].First != r.last || epochs[1].Sender != epochs[0].Sender {
			t.Errorf("its epochs were %+v", epochs)
		}
	})
}

func TestEvictionByAge(t *testing.T) {
	t.Parallel()
	evict := func(opts ...rpc.GroupOption) *rig {
		r := newRig(t, 2).dial(mcast.FanOut, append(opts, rpc.MaxLag(0, 50*time.Millisecond))...)
		r.Pause(1)
		if m := r.wait(r.call(1, rpc.Quorum(1)))[1]; !errors.Is(m.Err, mcast.ErrEvicted) {
			t.Errorf("the paused member gave %+v", m)
		}
		r.Resume(1)
		return r
	}
	r := evict(rpc.ManualRejoin())
	// A group that dials by itself evicts its member later, and has it back.
	evict(rpc.Commutative()).await(mcast.FanOut, mcast.Unicast, mcast.Unicast)
	r.await(mcast.FanOut, mcast.Unicast, mcast.Down)
	if err := r.group.Add(r.ctx, r.Targets("rc")[1]); err != nil {
		t.Fatal(err)
	}
	r.call(1)
}

func TestAMemberIsKilledAndRestarted(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3)
		r.Kill(0)
		r.dial(mode).await(mode, mcast.Down, up(mode), up(mode))
		if m := r.call(mib, rpc.Quorum(2)).Members()[0]; !m.Done || !errors.Is(m.Err, mcast.ErrDown) || rpc.NotExecuted(m.Err) {
			t.Errorf("the member that was down gave %+v", m)
		}
		r.Restart(0)
		r.await(mode, up(mode), up(mode), up(mode))

		// The call fails as soon as a member dies with it, while the others still run.
		started, finish := make(chan struct{}, 3), make(chan struct{})
		for _, replica := range r.replicas {
			replica.setHook(func(context.Context, view) error { started <- struct{}{}; <-finish; return nil })
		}
		var killer sync.WaitGroup
		killer.Go(func() {
			for range 3 {
				<-started
			}
			r.Kill(1)
		})
		res, err := r.try(r.ctx, 1)
		close(finish)
		if !rpc.NotExecuted(err) {
			killer.Wait()
		}
		wantCode(t, err, codes.Unavailable, r.Targets("rc")[1])
		if rpc.NotExecuted(err) {
			t.Error("a call that ran is said not to have")
		}
		if m := r.wait(res); m[0].Err != nil || m[1].Err == nil || m[2].Err != nil {
			t.Errorf("got %+v", m)
		}
		r.await(mode, up(mode), mcast.Down, up(mode))
		r.call(1, rpc.Quorum(2))
		r.wantAll(0, 2)
	})
}

// The replica checks that no two of its handlers run at once.
func TestEpochsDoNotOverlap(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.FanOut, rpc.MaxLag(1, forever), rpc.Commutative())
	started, finish := make(chan struct{}, 10), make(chan struct{})
	r.replicas[1].setHook(func(context.Context, view) error { started <- struct{}{}; <-finish; return nil })
	r.call(1, rpc.Quorum(1))
	<-started
	r.call(1, rpc.Quorum(1))
	r.awaitConnections(1, 2)
	close(finish)
	r.awaitUp(1, true)
	r.call(1)
}

// awaitConnections waits until a member's server has so many of the group's connections, ended or
// not, whose calls may still run.
func (r *rig) awaitConnections(i, want int) {
	testutil.Eventually(r.t, "the member's connections", func() bool {
		n, _ := group.ServerOf(r.servers[i]).Connections(r.sender())
		return n == want
	})
}

func TestAMemberThatShutsDownAnswersWhatItHas(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode)
		finish := make(chan struct{})
		r.replicas[0].setHook(func(context.Context, view) error { <-finish; return nil })
		r.call(kib, rpc.Quorum(2))
		res := r.call(mib, rpc.Quorum(2))
		stopped := make(chan error)
		go func() { stopped <- r.Member(0).Shutdown(r.ctx) }()
		r.await(mode, mcast.Down, up(mode), up(mode))
		r.call(1, rpc.Quorum(2))
		close(finish)
		if m := r.wait(res)[0]; m.Err != nil {
			t.Errorf("got %+v", m)
		}
		if err := <-stopped; err != nil {
			t.Error(err)
		}
		if ids, _ := r.replicas[0].seen(); !slices.Equal(ids, span(1, 2)) {
			t.Errorf("it ran %v", ids)
		}
	})
}

func TestAFullServerPushesBack(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		// Member 0 must have room for a call that it has just answered, and for repeats.
		r := newRig(t, 2, rpc.MaxMemory(2*mib)).dial(mode)
		finish := make(chan struct{})
		r.replicas[1].setHook(func(context.Context, view) error { <-finish; return nil })
		for range 24 {
			r.call(128*kib, rpc.Quorum(1))
		}
		r.await(mode, up(mode), mcast.Unicast)
		close(finish)
		r.call(1)
		r.wantAll()
	})
}

func TestAClosedSwitchFreesItsPortAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	for range 100 {
		time.Sleep(200 * time.Microsecond) // for it to park on its socket
		r.RestartSwitch()
	}
}

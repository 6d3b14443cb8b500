package group_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A proxy stands before a member, so that a test can cut it off and leave its server running.
type proxy struct {
	mu    sync.Mutex
	cut   bool
	conns []net.Conn
	// No byte passes while stopped is locked.
	stopped sync.RWMutex
}

type proxied struct {
	net.Conn
	stopped *sync.RWMutex
}

func (c proxied) Write(b []byte) (int, error) {
	c.stopped.RLock()
	defer c.stopped.RUnlock()
	return c.Conn.Write(b)
}

func (p *proxy) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = cut
	for _, c := range p.conns {
		_ = c.Close()
	}
	p.conns = nil
}

func (p *proxy) relay(from net.Conn, address string) {
	to, err := net.Dial("tcp", address)
	if err != nil {
		_ = from.Close()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut {
		_, _ = from.Close(), to.Close()
		return
	}
	p.conns = append(p.conns, from, to)
	go func() { _, _ = io.Copy(proxied{from, &p.stopped}, to); _ = from.Close() }()
	go func() { _, _ = io.Copy(proxied{to, &p.stopped}, from); _ = to.Close() }()
}

// dialThroughProxy is dial, with a proxy before the last member.
func (r *rig) dialThroughProxy(mode mcast.Mode, opts ...rpc.GroupOption) *proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.t.Fatal(err)
	}
	p, targets := new(proxy), r.Targets("tcp")
	address := r.Member(len(targets) - 1).Addr()
	targets[len(targets)-1] = "tcp://" + l.Addr().String()
	go func() {
		for from, err := l.Accept(); err == nil; from, err = l.Accept() {
			p.relay(from, address)
		}
	}()
	r.t.Cleanup(func() { _ = l.Close(); p.setCut(true) })
	r.group, err = rpc.DialGroup(r.ctx, targets, append([]rpc.GroupOption{rpc.GroupMode(mode), rpc.Switch(r.Switch().Addr().String()), steady}, opts...)...)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = r.group.Close() })
	return p
}

func (r *rig) awaitMember(i int, what string, ok func(mcast.MemberStatus) bool) mcast.MemberStatus {
	r.t.Helper()
	for s := range r.group.Watch(r.ctx) {
		if ok(s.Members[i]) {
			return s.Members[i]
		}
	}
	r.t.Fatalf("member %d is not %s: %+v", i, what, r.group.Status())
	return mcast.MemberStatus{}
}

func (r *rig) awaitBehind(i int) mcast.MemberStatus {
	r.t.Helper()
	return r.awaitMember(i, "behind", func(m mcast.MemberStatus) bool { return m.Behind })
}

func (r *rig) awaitUp(i int, want bool) {
	r.t.Helper()
	r.awaitMember(i, "as wanted", func(m mcast.MemberStatus) bool { return (m.State != mcast.Down) == want })
}

func (r *rig) admit(i int, position uint64) {
	r.t.Helper()
	if err := r.group.Admit(r.ctx, r.group.Status().Members[i].Target, position); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) wantRan(i int, want ...uint64) {
	r.t.Helper()
	if ids, _ := r.replicas[i].seen(); !slices.Equal(ids, want) {
		r.t.Errorf("member %d ran %v, want %v", i, ids, want)
	}
}

// wantNoQuorum checks that a call is not even sent, since a member is behind.
func (r *rig) wantNoQuorum() {
	r.t.Helper()
	_, err := r.try(r.ctx, 1)
	r.last--
	wantCode(r.t, err, codes.Unavailable, "Group.Admit")
	if !rpc.NotExecuted(err) {
		r.t.Error("the call was sent")
	}
}

func (r *rig) wantShutdown(lacking ...int) {
	r.t.Helper()
	err := r.group.Shutdown(r.ctx)
	if errors.Is(err, mcast.ErrBehind) != (len(lacking) > 0) || err != nil && len(lacking) == 0 {
		r.t.Fatalf("Shutdown gave %v", err)
	}
	for i, m := range r.group.Status().Members {
		if err != nil && strings.Contains(err.Error(), m.Target) != slices.Contains(lacking, i) {
			r.t.Errorf("Shutdown gave %v, where members %v lack calls", err, lacking)
		}
	}
}

func TestMissedCallsAreReplayed(t *testing.T) {
	held := mem.Held()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3)
		p := r.dialThroughProxy(mode)
		for range 2 {
			r.call(1)
			p.setCut(true)
			r.awaitUp(2, false)
			for _, size := range sizes {
				if m := r.wait(r.call(size, rpc.Quorum(2)))[2]; !errors.Is(m.Err, mcast.ErrDown) || rpc.NotExecuted(m.Err) {
					t.Errorf("the member that was down gave %+v", m)
				}
			}
			p.setCut(false)
			r.awaitUp(2, true)
		}
		r.wantShutdown()
		r.wantAll()
		if _, epochs := r.replicas[2].seen(); epochs[len(epochs)-1].First != 1 {
			t.Errorf("its handlers are told of a gap: %+v", epochs)
		}
	})
	wantReleased(t, held)
}

func TestAMemberThatIsCutOffUnderLoadRunsEveryCallOnce(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3)
		p := r.dialThroughProxy(mode)
		calling, stop := context.WithCancel(r.ctx)
		var callers sync.WaitGroup
		var last atomic.Uint64
		for range 4 {
			callers.Go(func() {
				for calling.Err() == nil {
					id := last.Add(1)
					if _, err := rpc.CallGroup[view](r.ctx, r.group, unary, &note{Id: id, Data: content(id, 100)}, rpc.Quorum(2)); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		defer callers.Wait()
		defer stop()
		for range 3 {
			epoch := r.group.Status().Members[2].Epoch
			p.setCut(false)
			r.awaitMember(2, "back", func(m mcast.MemberStatus) bool { return m.Epoch > epoch && m.State != mcast.Down })
		}
		stop()
		callers.Wait()
		r.wantShutdown()
		want, _ := r.replicas[0].seen()
		if got, _ := r.replicas[2].seen(); uint64(len(want)) != last.Load() || !slices.Equal(got, want) {
			t.Errorf("of %d calls, member 0 ran %d, and member 2 ran %d or in another order", last.Load(), len(want), len(got))
		}
	})
}

func TestACallThatOutlivesItsConnection(t *testing.T) {
	t.Parallel()
	for name, fails := range map[string]bool{"and succeeds is not repeated": false, "and fails is missed": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			p := r.dialThroughProxy(mcast.FanOut)
			started := make(chan struct{})
			r.replicas[1].setHook(func(ctx context.Context, req view) error {
				if req.Id() == 1 {
					close(started)
					<-ctx.Done()
				}
				if fails {
					return ctx.Err()
				}
				return nil
			})
			r.call(1, rpc.Quorum(1))
			r.call(1, rpc.Quorum(1))
			<-started
			p.setCut(false)
			if fails {
				r.awaitBehind(1)
				r.wantShutdown(1)
				r.wantRan(1, 1)
				return
			}
			r.awaitMember(1, "back", func(m mcast.MemberStatus) bool { return m.Epoch > 1 && m.State != mcast.Down })
			r.call(1)
			r.wantAll()
		})
	}
}

func TestARestartedMemberWaitsToBeAdmitted(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode)
		target := r.Targets("rc")[2]
		r.call(1)
		r.Restart(2)
		if m := r.awaitBehind(2); m.State != mcast.Down || m.Position != 1 || !errors.Is(m.Cause, mcast.ErrBehind) {
			t.Errorf("the restarted member is %+v", m)
		}
		r.wantNoQuorum()
		wantCode(t, r.group.Add(r.ctx, target), codes.FailedPrecondition, "restarted")

		// The application copies another member's state as of one call, while more are made.
		copied := r.call(1, rpc.Quorum(2)).Number()
		r.call(mib, rpc.Quorum(2))
		r.wantRan(2, 1)
		wantCode(t, r.group.Admit(r.ctx, target, 4), codes.FailedPrecondition, "only 3 calls")
		wantCode(t, r.group.Admit(r.ctx, target, 0), codes.FailedPrecondition, "no longer holds")
		r.admit(2, copied)
		wantCode(t, r.group.Admit(r.ctx, target, copied), codes.FailedPrecondition, "is up")
		r.call(1)
		r.wantRan(2, 1, 3, 4)
		r.wantShutdown()
	})
}

func TestAMemberBeyondTheLogIsBehind(t *testing.T) {
	for name, bound := range map[string]rpc.GroupOption{"bytes": rpc.MaxLag(4*mib, forever), "age": rpc.MaxLag(0, 50*time.Millisecond)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			p := r.dialThroughProxy(mcast.FanOut, bound)
			p.setCut(true)
			r.awaitUp(1, false)
			held := mem.Held()
			for range 16 {
				r.call(mib, rpc.Quorum(1))
			}
			wantReleased(t, held+8*mib)
			p.setCut(false)
			r.awaitBehind(1)
			r.wantNoQuorum()
			r.wantRan(1)
			r.wantShutdown(1)
		})
	}
}

func TestAFailedAdmissionIsNotFollowedByAReplay(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2)
	p := r.dialThroughProxy(mcast.FanOut)
	p.setCut(true)
	r.awaitUp(1, false)
	r.call(1, rpc.Quorum(1))
	target := r.group.Status().Members[1].Target
	wantCode(t, r.group.Admit(r.ctx, target, 1), codes.Unavailable, target)
	p.setCut(false)
	wantCode(t, r.group.Add(r.ctx, target), codes.FailedPrecondition, "admission")
	r.admit(1, 1)
	r.call(1)
	r.wantRan(1, 2)
}

func TestANewMemberIsBehind(t *testing.T) {
	t.Parallel()
	each(t, []bool{false, true}, func(t *testing.T, manual bool) {
		r := newRig(t, 2)
		opts := []rpc.GroupOption{rpc.GroupMode(mcast.FanOut)}
		if manual {
			opts = append(opts, rpc.ManualRejoin())
		}
		var err error
		if r.group, err = rpc.DialGroup(r.ctx, r.Targets("rc")[:1], opts...); err != nil {
			t.Fatal(err)
		}
		defer r.group.Close()
		r.call(1)
		for range 2 {
			wantCode(t, r.group.Add(r.ctx, r.Targets("rc")[1]), codes.FailedPrecondition, "Group.Admit")
		}
		r.wantNoQuorum()
		r.admit(1, 1)
		r.call(1)
		r.wantRan(1, 2)
	})
}

func TestAddUnderManualRejoinReplaysNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2)
	p := r.dialThroughProxy(mcast.FanOut, rpc.ManualRejoin())
	p.setCut(true)
	r.awaitUp(1, false)
	r.call(1, rpc.Quorum(1))
	p.setCut(false)
	if err := r.group.Add(r.ctx, r.group.Status().Members[1].Target); err != nil {
		t.Fatal(err)
	}
	r.call(1)
	r.wantRan(1, 2)
}

func TestACommutativeGroupGoesOnAfterAGap(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.FanOut, rpc.Commutative())
	r.call(1)
	r.Kill(1)
	r.awaitUp(1, false)
	if m := r.call(1, rpc.Quorum(1)).Members()[1]; !rpc.NotExecuted(m.Err) {
		t.Errorf("the member that was down gave %+v", m)
	}
	r.Restart(1)
	r.awaitUp(1, true)
	r.call(1)
	r.wantRan(1, 1, 3)
	if _, epochs := r.replicas[1].seen(); epochs[1].First != 3 {
		t.Errorf("its epochs were %+v", epochs)
	}
}

func TestShutdownNamesTheMembersThatLackCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4).dial(mcast.FanOut, rpc.MaxLag(0, 50*time.Millisecond))
	r.call(1)
	r.Kill(1)
	r.Pause(2)
	r.wait(r.call(1, rpc.Quorum(2)))
	r.Kill(3) // which has every call
	r.wantShutdown(1, 2)
}

type lockedText struct {
	sync.Mutex
	strings.Builder
}

func (l *lockedText) Write(b []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.Builder.Write(b)
}

func TestLeavingAndRejoiningAreLogged(t *testing.T) {
	t.Parallel()
	var text lockedText
	r := newRig(t, 2).dial(mcast.FanOut, rpc.Logger(slog.New(slog.NewTextHandler(&text, nil))))
	r.call(1)
	r.Restart(1)
	r.awaitBehind(1)
	r.admit(1, 1)
	r.wantShutdown()
	text.Lock()
	defer text.Unlock()
	lines := strings.Split(strings.TrimSpace(text.String()), "\n")
	if !slices.EqualFunc(lines, []string{"has left", "until it is admitted", "has rejoined"}, func(line, want string) bool {
		return strings.Contains(line, want) && strings.Contains(line, r.Member(1).Addr())
	}) {
		t.Errorf("the log has %q", lines)
	}
}

package group_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A narrowWire takes in 1 MB a second while narrow is set.
type narrowWire struct {
	softroce.Wire
	narrow *atomic.Bool
}

func (w narrowWire) Receive(now cc.Time) (softroce.Datagrams, bool) {
	got, ok := w.Wire.Receive(now)
	if w.narrow.Load() {
		time.Sleep(time.Duration(len(got.Data)) * time.Microsecond)
	}
	return got, ok
}

// addNarrow adds a member whose wires are narrowWires.
func (r *rig) addNarrow(narrow *atomic.Bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.t.Fatal(err)
	}
	devices := &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return narrowWire{w, narrow} }}
	server, member := rpc.NewServer(rpc.Transports(devices.Transport("rc"))), &replica{t: r.t}
	testsvc.RegisterNotesServer(server, member)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	r.t.Cleanup(func() { _ = server.Close(); serving.Wait() })
	r.replicas = append(r.replicas, member)
	if err := r.group.Add(r.ctx, "rc://"+listener.Addr().String()+"?device=soft"); err != nil {
		r.t.Fatal(err)
	}
}

func TestASlowLinkDoesNotPaceTheQuorum(t *testing.T) {
	t.Parallel()
	each(t, packetModes, func(t *testing.T, mode mcast.Mode) {
		t.Parallel()
		var narrow atomic.Bool
		r := newRig(t, 2).dial(mode, rpc.Patience(group.DefaultPatience))
		r.addNarrow(&narrow)
		r.await(mode, mcast.Shared, mcast.Shared, mcast.Shared)
		narrow.Store(true)
		for r.group.Status().Members[2].Cause == nil {
			r.call(64*kib, rpc.Quorum(2))
		}
		t.Log(r.group.Status().Members[2].Cause)
		narrow.Store(false)
		r.call(1)
		r.wantAll()
	})
}

// The call that the stuck member owes first needs every member, and so never returns.
func TestAStuckMemberIsJudgedBehindACallThatWaitsForIt(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"which fills the window": 17 * mib, "which is small": 1} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3).dial(mcast.Switched, hasty, rpc.MaxLag(0, 300*time.Millisecond), rpc.ManualRejoin())
			started, finish := make(chan struct{}, 1), make(chan struct{})
			defer close(finish)
			r.replicas[2].setHook(func(context.Context, view) error { started <- struct{}{}; <-finish; return nil })
			failed := make(chan error, 1)
			go func() {
				_, err := rpc.CallGroup[view](r.ctx, r.group, unary, &note{Data: content(0, size)})
				failed <- err
			}()
			<-started
			if m := r.wait(r.call(1, rpc.Quorum(2)))[2]; !errors.Is(m.Err, mcast.ErrEvicted) || <-failed == nil {
				t.Errorf("the stuck member gave %+v", m)
			}
		})
	}
}

type verbose struct {
	testsvc.UnimplementedNotesServer
}

func (verbose) Unary(context.Context, view) (*note, error) { return &note{Data: content(0, mib)}, nil }

// newVerboseRig has members whose replies are large.
func newVerboseRig(t *testing.T, members int, opts ...rpc.ServerOption) *rig {
	r := newRig(t, 0)
	r.Group = rpctest.NewGroup(t, members, func(_ int, srv *rpc.Server) { testsvc.RegisterNotesServer(srv, verbose{}) }, opts...)
	return r
}

// A call's result, with the others' replies, is kept until its last member answers.
func TestRepliesCountTowardLag(t *testing.T) {
	t.Parallel()
	r := newVerboseRig(t, 3).dial(mcast.FanOut, rpc.MaxLag(7*mib, 10*forever), rpc.ManualRejoin())
	r.Pause(2)
	// Replies count whether they come before a call returns or after.
	for _, quorum := range []int{1, 1, 1, 2} {
		if _, err := r.try(r.ctx, 1, rpc.Quorum(quorum)); err != nil {
			t.Fatal(err)
		}
	}
	if m := r.awaitMember(2, "down", func(m mcast.MemberStatus) bool { return m.State == mcast.Down }); !errors.Is(m.Cause, mcast.ErrEvicted) || m.Evictions != 1 {
		t.Errorf("the paused member is %+v", m)
	}
}

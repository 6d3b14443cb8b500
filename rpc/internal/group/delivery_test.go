package group_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// beforeWrap has a feed start 100 packets before its numbers wrap, in 24 bits or 32.
func beforeWrap() rpc.Option {
	return rpc.Transports((&auto.Devices{FirstSequence: func() uint32 { return 1<<32 - 100 }}).Transport("rc"))
}

func TestEveryCallOnceAndInOrderUnderLoss(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string]rpctest.Faults{
		"loss":  {Loss: 0.02},
		"mixed": {Loss: 0.02, Duplicate: 0.02, Reorder: 0.02, Corrupt: 0.002, Mark: 0.02},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, modes, func(t *testing.T, mode mcast.Mode) {
				r := newRig(t, 3).dial(mode, beforeWrap())
				r.SetFaults(faults)
				for i := range 4 * len(sizes) {
					r.call(sizes[i%len(sizes)], rpc.Quorum(1))
				}
				r.call(0)
				r.wantAll()
				s := r.await(mode, up(mode), up(mode), up(mode))
				if slices.Contains(packetModes, mode) && (s.Feed.Retransmissions == 0 || s.Feed.Packets < 1000) {
					t.Errorf("the feed did not carry and repair the calls: %+v", s.Feed)
				}
				for i := range r.replicas {
					if r.Member(i).Counts().Lost == 0 && mode != mcast.Chain {
						t.Errorf("member %d lost nothing", i)
					}
				}
			})
		})
	}
}

func TestConnectionsOfEveryTransport(t *testing.T) {
	t.Parallel()
	each(t, []string{"ud", "tcp"}, func(t *testing.T, transport string) {
		each(t, modes, func(t *testing.T, mode mcast.Mode) {
			r := newRig(t, 2, rpc.BorrowRequests())
			r.group = r.Dial(transport, rpc.GroupMode(mode), steady)
			for _, size := range sizes {
				r.call(size)
			}
			r.wantAll()
			r.await(mode, up(mode), up(mode))
		})
	})
}

func TestConcurrentCallersGetOneOrder(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3).dial(mode)
		const callers, calls = 8, 40
		var wg sync.WaitGroup
		for caller := range uint64(callers) {
			wg.Go(func() {
				for id := caller * calls; id < (caller+1)*calls; id++ {
					res, err := rpc.CallGroup[view](r.ctx, r.group, unary, &note{Id: id, Data: content(id, int(id*97%9000))})
					if err != nil || res.Reply().Id() != id {
						t.Errorf("call %d gave %v, %v", id, res.Reply(), err)
					}
				}
			})
		}
		wg.Wait()
		first, _ := r.replicas[0].seen()
		for i, replica := range r.replicas {
			if ids, _ := replica.seen(); !slices.Equal(ids, first) {
				t.Errorf("member %d ran the calls in another order than member 0", i)
			}
		}
		slices.Sort(first)
		if !slices.Equal(first, span(0, callers*calls-1)) {
			t.Errorf("the members ran %v", first)
		}
	})
}

func TestCallsLargerThanTheWindow(t *testing.T) {
	t.Parallel()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2).dial(mode)
		r.call(17*mib, rpc.Quorum(1))
		r.call(1, rpc.Quorum(1))
		r.call(1)
		r.wantAll()
		if s := r.group.Status(); s.Mode != mode {
			t.Errorf("the group is %+v", s)
		}
	})
}

// A straggler must get what the caller sent, not what its memory holds later.
func TestTheCallersMemoryIsItsOwnAgain(t *testing.T) {
	held := mem.Held()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 2, rpc.BorrowRequests()).dial(mode)
		r.Pause(1)
		ctx, cancel := context.WithCancel(r.ctx)
		go func() {
			testutil.Settles(forever, func() bool { return r.group.Status().Position == 1 })
			cancel()
		}()
		data := slices.Clone(content(1, 5*mib))
		res, err := rpc.CallGroup[view](ctx, r.group, unary, &note{Id: 1, Data: data})
		if err == nil {
			t.Error("the call succeeded without a member")
		}
		clear(data)
		r.Resume(1)
		for _, m := range r.wait(res) {
			if m.Err != nil || m.Reply.Id() != 1 {
				t.Errorf("got %+v", m)
			}
		}
	})
	wantReleased(t, held)
}

// wantReleased waits until the pool has lent no more than held.
func wantReleased(t *testing.T, held int64) {
	t.Helper()
	if !testutil.Settles(forever, func() bool { return mem.Held() <= held }) {
		t.Fatalf("%d bytes of the pool were not released", mem.Held()-held)
	}
}

func TestProbingPicksTheBestMode(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.Auto)
	if s := r.group.Status(); s.Mode != mcast.Switched {
		t.Errorf("with a switch, the group is %+v", s)
	}
	r.KillSwitch()
	if s := r.dial(mcast.Auto).group.Status(); s.Mode != mcast.Multicast {
		t.Errorf("without a switch, the group is %+v", s)
	}
	r.group = r.Dial("tcp")
	if s := r.group.Status(); s.Mode != mcast.FanOut || s.Cause == nil {
		t.Errorf("over TCP, the group is %+v", s)
	}
}

func TestSwitchesChainIntoATree(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4)
	var below [2]*mcast.Switch
	for i := range below {
		var err error
		if below[i], err = mcast.ListenSwitch("127.0.0.1:0", mcast.SwitchConfig{}); err != nil {
			t.Fatal(err)
		}
		defer below[i].Close()
	}
	// The first switch has member 0 and below[0], which has member 1 and below[1].
	targets, middle, last := r.Targets("rc"), below[0].Addr().String(), below[1].Addr().String()
	r.dial(mcast.Switched, rpc.SwitchesTo(targets[1], middle), rpc.SwitchesTo(targets[2], middle, last), rpc.SwitchesTo(targets[3], middle, last))
	r.SetFaults(rpctest.Faults{Loss: 0.02})
	for _, size := range sizes {
		r.call(size)
	}
	r.wantAll()
	for i, s := range []*mcast.Switch{r.Switch(), below[0], below[1]} {
		if stats := s.Stats(); stats.Received < mib/4096 || stats.Copied+stats.Spared != 2*stats.Received || stats.Routes != 1 {
			t.Errorf("switch %d did not make two copies of each packet: %+v", i, stats)
		}
	}
	if err := below[1].Close(); err != nil {
		t.Error(err)
	}
	r.call(mib)
	r.wantAll()
}

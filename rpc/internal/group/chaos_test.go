package group_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

var upsets = flag.Int("upsets", 12, "how many things go wrong in each mode of TestChaos")

// Whatever happens to the switch and to member 2, members 0 and 1 run every call, and
// member 2 runs those that it confirmed, all in order, and has a gap only where it was admitted.
func TestChaos(t *testing.T) {
	held := mem.Held()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		r := newRig(t, 3, rpc.BorrowRequests()).dial(mode, hasty, rpc.MaxLag(64*mib, forever))
		r.SetFaults(rpctest.Faults{Loss: 0.01})
		var results []result
		var caller sync.WaitGroup
		calling, stop := context.WithCancel(r.ctx)
		caller.Go(func() {
			for calling.Err() == nil {
				res, err := r.try(r.ctx, sizes[r.last%uint64(len(sizes))], rpc.Quorum(2))
				results = append(results, res)
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
		random, target := rand.New(rand.NewPCG(r.Member(0).Seed(), 0)), r.Targets("rc")[2]
		admitted := map[uint64]bool{}
		for range *upsets {
			switch random.IntN(6) {
			case 0:
				r.Pause(2)
			case 1:
				r.Resume(2)
			case 2:
				r.KillSwitch()
			case 3:
				r.RestartSwitch()
			case 4:
				r.Kill(2)
				testutil.Eventually(t, "the killed server's handlers", func() bool { // which share the replica with the next's
					return !group.ServerOf(r.servers[2]).Progress("", group.SenderOf(r.group)).Connected
				})
				r.Restart(2)
			case 5:
				_ = r.group.Remove(target) // it is always a member
				ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
				if errors.Is(r.group.Add(ctx, target), mcast.ErrBehind) { // it stays one if it is paused
					position := r.group.Status().Position
					admitted[position] = true
					_ = r.group.Admit(ctx, target, position) // it may be paused by now
				}
				cancel()
			}
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		}
		stop()
		r.Resume(2)
		caller.Wait()
		for i, res := range results {
			if m := r.wait(res); len(m) == 3 && m[2].Err == nil {
				if ids, _ := r.replicas[2].seen(); !slices.Contains(ids, uint64(i+1)) {
					t.Errorf("member 2 confirmed call %d, and did not run it", i+1)
				}
			}
		}
		r.wantAll(0, 1)
		ids, _ := r.replicas[2].seen()
		previous := uint64(0)
		for _, id := range ids {
			if id <= previous || id != previous+1 && !admitted[id-1] {
				t.Errorf("member 2 ran call %d after %d", id, previous)
			}
			previous = id
		}
	})
	wantReleased(t, held)
}

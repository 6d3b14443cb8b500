package driver_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
)

// onEach runs f with one processor and with two, on tcp, where nothing but the
// driver's own care ends a sleep, and on rc, which also has timers.
func onEach(t *testing.T, f func(t *testing.T, client, server *conntest.End)) {
	for _, target := range []auto.Target{
		{Transport: "tcp"},
		{Transport: "rc", Config: auto.Config{Options: transports.Options{Device: "soft"}}},
	} {
		for name, procs := range map[string]int{"OneProcessor": 1, "TwoProcessors": 2} {
			t.Run(target.Transport+"/"+name, func(t *testing.T) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
				conntest.CheckLeaks(t)
				client, server := conntest.Listen(t, auto.Config{}).Connect(target)
				f(t, client, server)
			})
		}
	}
}

// onPoller runs f as a job of the poller. The test only sleeps meanwhile, since a
// waiter that polls would give the job a goroutine.
func onPoller(t *testing.T, client, server *conntest.End, f func()) *transports.Habit {
	var started atomic.Bool
	habit := new(transports.Habit)
	server.SetHook(func([]byte) (bool, error) {
		server.SetHook(nil)
		for range 8 { // a lone job would get a goroutine too
			server.Poller.Signal(nil)
		}
		server.Poller.Run(conntest.Job{Func: func() { started.Store(true); f() }, Kind: habit})
		return false, nil
	})
	client.SendRecord(nil)
	testutil.Eventually(t, "the job to start", started.Load)
	return habit
}

func TestWatchdogReplacesAStuckPoller(t *testing.T) {
	onEach(t, func(t *testing.T, client, server *conntest.End) {
		var stop atomic.Bool
		defer stop.Store(true)
		for name, stuck := range map[string]func(){
			"blocks": func() { <-t.Context().Done() },
			"exits":  runtime.Goexit,
			"computes": func() {
				for !stop.Load() {
					continue
				}
			},
		} {
			habit := onPoller(t, client, server, stuck)
			conntest.Call(client, server, 100<<10)
			if habit.Owed.Load() <= 0 {
				t.Errorf("a job that %s would run on the poller again", name)
			}
		}
	})
}

func TestJobMayWaitAndClose(t *testing.T) {
	onEach(t, func(t *testing.T, client, server *conntest.End) {
		var done atomic.Bool
		onPoller(t, client, server, func() {
			server.Expect([]byte("more"))
			done.Store(server.Link.Close() == nil)
		})
		client.Send([]byte("more"))
		testutil.Eventually(t, "the job to close its own connection", done.Load)
	})
}

// Callers come and go at the moments when the token changes hands: as a spin
// expires, and as the timer fires. Jobs on the poller take as long.
func TestNoLostWakeUp(t *testing.T) {
	dawdle := func(random *rand.Rand) {
		limit := []time.Duration{1, 100 * time.Microsecond, 700 * time.Microsecond, 1500 * time.Microsecond}[random.IntN(4)]
		for end := time.Now().Add(time.Duration(random.Int64N(int64(limit)))); time.Now().Before(end); {
			runtime.Gosched()
		}
	}
	onEach(t, func(t *testing.T, client, server *conntest.End) {
		// A record has the number of its caller, and of its call.
		var replies [16]chan struct{}
		for i := range replies {
			replies[i] = make(chan struct{}, 1)
		}
		server.SetHook(func(record []byte) (bool, error) {
			caller, call := record[0], record[1]
			server.Poller.Run(conntest.Job{Kind: new(transports.Habit), Func: func() {
				dawdle(rand.New(rand.NewPCG(uint64(caller), uint64(call))))
				server.SendRecord([]byte{caller})
				server.Poller.Flush()
			}})
			return false, nil
		})
		client.SetHook(func(record []byte) (bool, error) {
			client.Poller.Signal(replies[record[0]])
			return false, nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), testutil.Patience)
		defer cancel()
		for _, callers := range []int{1, 2, 16} {
			var running sync.WaitGroup
			for caller := range callers {
				running.Go(func() {
					random := rand.New(rand.NewPCG(uint64(caller), 1))
					for call := range 200 / callers {
						client.SendRecord([]byte{byte(caller), byte(call)})
						dawdle(random)
						if !client.Poller.Wait(replies[caller], ctx.Done(), call%2 == 0) {
							t.Errorf("call %d of one of %d callers was never answered", call, callers)
							return
						}
						dawdle(random)
					}
				})
			}
			running.Wait()
		}
	})
}

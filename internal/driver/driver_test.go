package driver_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/conntest"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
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

type job struct {
	run   func()
	habit *transports.Habit
}

func (j job) Run()                     { j.run() }
func (j job) Habit() *transports.Habit { return j.habit }

// onPump runs f as a job of the poller. The test only sleeps meanwhile, since a
// waiter that polls would give the job a goroutine.
func onPump(t *testing.T, client, server *conntest.End, stream transports.StreamID, f func()) *transports.Habit {
	var started atomic.Bool
	habit := new(transports.Habit)
	server.SetJobs(func(m *transports.Message) transports.Job {
		if m.Stream != stream || m.Flags&transports.Open == 0 {
			return nil
		}
		return job{func() { started.Store(true); f() }, habit}
	})
	client.Put(stream, transports.Open)
	conntest.Eventually(t, "the job to start", started.Load)
	return habit
}

func TestWatchdogReplacesAStuckPump(t *testing.T) {
	onEach(t, func(t *testing.T, client, server *conntest.End) {
		var stop atomic.Bool
		defer stop.Store(true)
		stream := transports.StreamID(0)
		for name, stuck := range map[string]func(){
			"blocks": func() { <-t.Context().Done() },
			"exits":  runtime.Goexit,
			"computes": func() {
				for !stop.Load() {
					continue
				}
			},
		} {
			stream += 2
			habit := onPump(t, client, server, stream, stuck)
			conntest.Call(client, server, stream+1, 100<<10)
			if habit.Quick() {
				t.Errorf("a job that %s would run on the poller again", name)
			}
		}
	})
}

func TestJobMayWaitAndClose(t *testing.T) {
	onEach(t, func(t *testing.T, client, server *conntest.End) {
		var done atomic.Bool
		onPump(t, client, server, 1, func() {
			server.Expect(1, nil)
			server.Expect(1, []byte("more"))
			done.Store(server.Close() == nil)
		})
		client.Put(1, 0, []byte("more"))
		conntest.Eventually(t, "the job to close its own connection", done.Load)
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
	onEach(t, func(_ *testing.T, client, server *conntest.End) {
		server.SetJobs(func(m *transports.Message) transports.Job {
			stream := m.Stream
			return job{func() {
				server.Expect(stream, nil)
				dawdle(rand.New(rand.NewPCG(uint64(stream), 0)))
				server.Put(stream, transports.Close)
			}, new(transports.Habit)}
		})
		var last atomic.Uint64
		for _, callers := range []int{1, 2, 16} {
			var running sync.WaitGroup
			for caller := range callers {
				running.Go(func() {
					random := rand.New(rand.NewPCG(uint64(caller), 1))
					for range 200 / callers {
						stream := transports.StreamID(last.Add(1))
						client.Put(stream, transports.Open)
						dawdle(random)
						client.Expect(stream, nil)
						dawdle(random)
					}
				})
			}
			running.Wait()
		}
	})
}

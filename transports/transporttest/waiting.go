package transporttest

import (
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/conntest"
	"github.com/verbatim-rpc/verbatim/transports"
)

func wait(r *rig) {
	p := r.connect()
	stream := p.open()
	ready, cancel := make(chan struct{}, 1), make(chan struct{})
	time.AfterFunc(time.Millisecond, func() { ready <- struct{}{} })
	if !p.client.Wait(stream, ready, nil) || len(ready) > 0 {
		r.Error("Wait did not take a signal that came from another goroutine")
	}
	time.AfterFunc(time.Millisecond, func() { close(cancel) })
	if p.client.Wait(stream, ready, cancel) {
		r.Error("a cancelled Wait returned true")
	}
	// A waiter that has left must not have taken the polling with it.
	p.server.Put(stream, 0, conntest.Pattern(0, 100*kib))
	conntest.Eventually(r, "a message that nobody waits for", func() bool { return p.client.Waiting(stream) == 1 })
}

type job struct {
	run   func()
	habit *transports.Habit
}

func (j job) Run()                     { j.run() }
func (j job) Habit() *transports.Habit { return j.habit }

// blockingJobs has jobs block that were expected to, and jobs that were not.
func blockingJobs(r *rig) {
	p := r.connect()
	const count = 8
	var started, finished atomic.Int32
	release := make(chan struct{})
	block := func() {
		started.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
		finished.Add(1)
	}
	p.server.SetJobs(func(m *transports.Message) transports.Job {
		switch string(m.Body) {
		case "slow":
			return job{block, nil}
		case "quick":
			return job{block, new(transports.Habit)}
		}
		return nil
	})
	for range count / 2 {
		p.client.Put(p.newStream(), transports.Open, []byte("quick"))
		p.client.Put(p.newStream(), transports.Open, []byte("slow"))
	}
	conntest.Eventually(r, "every job to start", func() bool { return started.Load() == count })
	p.call(100 * kib)
	close(release)
	conntest.Eventually(r, "every job to finish", func() bool { return finished.Load() == count })
	p.call(8)
	if n := started.Load(); n != count {
		r.Errorf("%d jobs ran %d times", count, n)
	}
}

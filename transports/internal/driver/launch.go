package driver

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A launcher takes a job to a new goroutine. A go statement allocates if it has
// arguments, so start is bound once and the launcher is reused.
type launcher struct {
	driver *Driver
	job    transports.Job
	start  func()
}

var launchers sync.Pool

// launch runs job on a new goroutine, and records how long it took.
func (d *Driver) launch(job transports.Job) {
	l, _ := launchers.Get().(*launcher)
	if l == nil {
		l = new(launcher)
		l.start = l.run
	}
	l.driver, l.job = d, job
	go l.start()
}

func (l *launcher) run() {
	d, job := l.driver, l.job
	l.driver, l.job = nil, nil
	launchers.Put(l)

	habit := job.Habit()
	if habit == nil {
		job.Run()
		return
	}
	growStack(false)
	start := Now()
	job.Run()
	now := Now()
	ran(habit, now.Sub(start))
	// The poller may be waiting for a core behind hundreds of such jobs.
	if at := cc.Time(d.yieldedAt.Load()); at != 0 && now.Sub(at) > tendBusy {
		d.Poll()
	}
}

// growStack makes room for a handler in one step, while there is little to move. The
// runtime would double the stack twice from deep within the call, which costs more
// than all the rest of it.
//
//go:noinline
func growStack(use bool) byte {
	if use {
		var room [5 << 10]byte
		return room[Now()%256]
	}
	return 0
}

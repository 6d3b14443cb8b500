package driver

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A launcher takes a job to a new goroutine. A go statement allocates if it has
// arguments, so start is bound once and the launcher is reused.
type launcher struct {
	job   transports.Job
	start func()
}

var launchers sync.Pool

// launch runs job on a new goroutine, and records how long it took.
func launch(job transports.Job) {
	l, _ := launchers.Get().(*launcher)
	if l == nil {
		l = new(launcher)
		l.start = l.run
	}
	l.job = job
	go l.start()
}

func (l *launcher) run() {
	job := l.job
	l.job = nil
	launchers.Put(l)

	growStack(false)
	habit, start := job.Habit(), Now()
	job.Run()
	if habit != nil {
		habit.Ran(Now().Sub(start))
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

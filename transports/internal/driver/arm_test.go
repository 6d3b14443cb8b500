package driver

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
)

// A quiet engine has a descriptor that never becomes readable.
type quiet struct {
	reader, writer *os.File
	// onArm completions are queued, one by each Arm, without a notification.
	onArm, queued int
	deadline      cc.Time
	received, due chan struct{}
}

func start(t *testing.T, onArm int) (*Driver, *quiet) {
	e := &quiet{onArm: onArm, deadline: cc.Never, received: make(chan struct{}, onArm), due: make(chan struct{}, 1)}
	var err error
	if e.reader, e.writer, err = os.Pipe(); err != nil {
		t.Fatal(err)
	}
	d, err := New(e)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d, e
}

func (e *quiet) Receive(cc.Time) bool {
	if e.queued == 0 {
		return false
	}
	e.queued--
	e.received <- struct{}{}
	return true
}

func (e *quiet) Flush(now cc.Time) {
	if now >= e.deadline {
		e.deadline = cc.Never
		e.due <- struct{}{}
	}
}

func (e *quiet) Arm() []poll.Interest {
	if e.onArm > 0 {
		e.onArm--
		e.queued++
	}
	return []poll.Interest{{FD: int(e.reader.Fd())}}
}

func (e *quiet) Deadline() cc.Time { return e.deadline }
func (e *quiet) Close() error      { return errors.Join(e.reader.Close(), e.writer.Close()) }

func await(t *testing.T, c <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-c:
	case <-time.After(time.Minute):
		t.Fatalf("the driver slept through %s", what)
	}
}

// brpc 3415.
func TestCompletionSlipsInWhileArming(t *testing.T) {
	const count = 100
	_, e := start(t, count)
	for range count {
		await(t, e.received, "a completion that came just before it armed")
	}
}

func TestDeadlinesWakeAParkedDriver(t *testing.T) {
	d, e := start(t, 0)
	for wait := time.Duration(0); wait < 3*tendAfter; wait += 20 * time.Microsecond {
		d.Do(func() { e.deadline = Now().Add(time.Hour) })
		d.Do(func() { e.deadline = Now().Add(wait) })
		await(t, e.due, "a deadline")
	}
}

func TestSharedOpensOncePerKey(t *testing.T) {
	var shared Shared[int, *quiet]
	acquire := func() (*Driver, func()) {
		d, _, release, err := shared.Spread(1, 1, func() (e *quiet, err error) {
			e = &quiet{deadline: cc.Never}
			e.reader, e.writer, err = os.Pipe()
			return e, err
		})
		if err != nil {
			t.Fatal(err)
		}
		return d, release
	}
	running := func(d *Driver) (ran bool) {
		d.Inspect(func() { ran = true })
		return ran
	}
	first, releaseFirst := acquire()
	again, releaseAgain := acquire()
	shared.Retire(1, first)
	fresh, releaseFresh := acquire()
	releaseFirst()
	if first != again || first == fresh || !running(first) {
		t.Error("a driver was not shared until it was retired, or stopped while in use")
	}
	releaseAgain()
	if kept, release := acquire(); kept != fresh || running(first) {
		t.Error("the retired driver did not stop, or took its successor with it")
	} else {
		release()
	}
	releaseFresh()
	if running(fresh) {
		t.Error("a driver without users is running")
	}
}

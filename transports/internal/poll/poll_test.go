package poll

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// socket returns a descriptor, and a function that makes it readable.
func socket(t *testing.T) (fd int, fill func()) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	t.Cleanup(func() { _, _ = unix.Close(pair[0]), unix.Close(pair[1]) })
	return pair[0], func() {
		_, err := unix.Write(pair[1], []byte{0})
		must(t, err)
	}
}

func newWaiter(t *testing.T) *Waiter {
	w, err := NewWaiter()
	must(t, err)
	t.Cleanup(func() {
		must(t, w.Close())
		if _, ok := w.Wait(); ok {
			t.Error("Wait went on after Close")
		}
	})
	return w
}

// woken reports whether a descriptor ends the wait before a timer of d does.
func woken(w *Waiter, d time.Duration) bool {
	w.SetTimer(d)
	descriptor, _ := w.Wait()
	return descriptor
}

const brief, long = time.Millisecond, 10 * time.Second

func TestWaiterWakesOncePerArming(t *testing.T) {
	w := newWaiter(t)
	fd, fill := socket(t)
	must(t, w.Arm([]Interest{{FD: fd}}))
	if woken(w, brief) {
		t.Error("it woke for an empty socket")
	}
	fill()
	if !woken(w, long) || woken(w, brief) {
		t.Error("it did not wake exactly once")
	}
	must(t, w.Arm([]Interest{{FD: fd}}))
	if !woken(w, long) {
		t.Error("it did not wake for what was there before Arm")
	}
	must(t, w.Arm([]Interest{{FD: fd}}))
	w.Disarm()
	if woken(w, brief) {
		t.Error("it woke after Disarm")
	}
}

func TestStoppedTimerDoesNotFire(t *testing.T) {
	w := newWaiter(t)
	fd, _ := socket(t)
	writable := []Interest{{FD: fd, Write: true}}
	w.SetTimer(brief)
	w.StopTimer()
	armed := make(chan error)
	time.AfterFunc(20*brief, func() { armed <- w.Arm(writable) })
	if descriptor, _ := w.Wait(); !descriptor {
		t.Error("the timer fired")
	}
	must(t, <-armed)
}

// A driver that is armed does not arm again for a change in its set.
func TestArmedSetSeesChanges(t *testing.T) {
	w := newWaiter(t)
	set, err := NewSet()
	must(t, err)
	defer set.Close()
	reader, fill := socket(t)
	writer, _ := socket(t)
	must(t, set.Add(writer))

	must(t, w.Arm(set.Interests()))
	must(t, set.Add(reader))
	fill()
	if !woken(w, long) || len(set.Ready(nil)) != 1 {
		t.Error("it did not wake for a descriptor that was added")
	}
	must(t, set.Remove(reader))

	must(t, w.Arm(set.Interests()))
	if woken(w, brief) || len(set.Ready(nil)) != 0 {
		t.Error("it woke with nothing ready")
	}
	must(t, set.Change(Interest{FD: writer, Write: true}))
	if !woken(w, long) || len(set.Ready(nil)) != 1 {
		t.Error("it did not wake for room to write")
	}
}

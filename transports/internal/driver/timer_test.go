package driver

import (
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
)

// unattended returns a driver without a watchdog, so that only the test moves its timer.
func unattended(t *testing.T) *Driver {
	waiter, err := poll.NewWaiter()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := waiter.Close(); err != nil {
			t.Error(err)
		}
	})
	d := &Driver{waiter: waiter}
	d.timerAt.Store(int64(cc.Never))
	return d
}

func TestTimerIsPushedSeldomAndInTime(t *testing.T) {
	const step, span = 10 * time.Microsecond, 100 * time.Millisecond
	d := unattended(t)
	var pushes int
	for now := cc.Time(0); now.Sub(0) < span; now = now.Add(step) {
		before := d.timerAt.Load()
		d.tend(now)
		if d.timerAt.Load() != before {
			pushes++
		}
		if !d.tended(now) {
			t.Fatalf("the timer has %v left", d.timerLeft(now))
		}
	}
	if most := int(span/(tendBusy-pushWithin)) + 2; pushes > most {
		t.Errorf("it was set %d times, and %d are enough", pushes, most)
	}
}

func TestPollerStopsATimerThatNobodyReliesOn(t *testing.T) {
	d := unattended(t)
	nearly := func() cc.Time { return cc.Time(d.timerAt.Load()).Add(-pushWithin / 2) }
	d.relied = true
	d.tend(0)
	now := nearly()
	d.putOff(now)
	if d.timerLeft(now) != tendBusy {
		t.Errorf("a timer in use has %v left", d.timerLeft(now))
	}
	d.putOff(nearly())
	if cc.Time(d.timerAt.Load()) != cc.Never {
		t.Error("the timer was not stopped")
	}
}

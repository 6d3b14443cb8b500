package wheel

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

type taskFunc func(cc.Time) cc.Time

func (f taskFunc) Flush(now cc.Time) cc.Time { return f(now) }

// The model is each timer's deadline in a slice.
func TestWheelMatchesModel(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var w Wheel
		now := cc.Time(1 + random.Int64N(1<<random.IntN(50)))
		timers := make([]Timer, 1+random.IntN(MaxRun<<(seed%4)))
		due, runs := make([]cc.Time, len(timers)), make([]int, len(timers))
		pick := func() cc.Time {
			span := cc.Time(random.Int64N(1 << random.IntN(30)))
			return []cc.Time{Now, cc.Never, max(now-span, 1), now + span, now + span, now + span}[random.IntN(6)]
		}
		wakeOne := func() {
			i, at := random.IntN(len(timers)), pick()
			due[i] = min(due[i], at)
			w.Wake(&timers[i], at)
		}
		for i := range timers {
			due[i] = cc.Never
			timers[i].Task = taskFunc(func(cc.Time) cc.Time {
				runs[i]++
				if due[i] > now {
					t.Fatalf("seed %d: a task for %d ran at %d", seed, due[i], now)
				}
				due[i] = cc.Never
				if random.IntN(4) == 0 {
					wakeOne()
				}
				next := pick()
				due[i] = min(due[i], next)
				return next
			})
		}

		for range 500 {
			for range random.IntN(3) {
				wakeOne()
			}
			earliest := cc.Never
			for _, at := range due {
				earliest = min(earliest, at)
			}
			deadline := w.Deadline()
			if deadline > max(earliest, now) || earliest == cc.Never && deadline != cc.Never {
				t.Fatalf("seed %d: at %d the deadline is %d, and the first task is for %d", seed, now, deadline, earliest)
			}
			if random.IntN(2) == 0 && deadline != cc.Never {
				now = max(now, deadline)
			} else {
				now += cc.Time(random.Int64N(1 << random.IntN(26)))
			}
			before := append([]cc.Time(nil), due...)
			clear(runs)
			owed := 0
			for _, at := range before {
				if at <= now {
					owed++
				}
			}
			// A crowd takes several runs, the last of which may start on a second round.
			for range (max(owed, 1) + MaxRun - 1) / MaxRun {
				w.Run(now)
			}
			for i, at := range before {
				if at <= now && runs[i] == 0 || owed <= MaxRun && (runs[i] > 1 || at > now && runs[i] != 0) {
					t.Fatalf("seed %d: a task for %d ran %d times at %d", seed, at, runs[i], now)
				}
			}
		}
	}
}

func TestACrowdRunsInTurns(t *testing.T) {
	const crowd = 10*MaxRun + 1
	var w Wheel
	var order []int
	for i := range crowd {
		w.Wake(&Timer{Task: taskFunc(func(cc.Time) cc.Time { order = append(order, i); return Now })}, Now)
	}
	for run := 1; run <= crowd; run++ {
		w.Run(1)
		if len(order) != run*MaxRun || w.Deadline() != Now {
			t.Fatalf("after %d runs, %d tasks have run and the deadline is %d", run, len(order), w.Deadline())
		}
	}
	for i, task := range order {
		if task != i%crowd {
			t.Fatalf("turn %d went to task %d, not %d", i, task, i%crowd)
		}
	}
}

func TestDistantTimerCostsFewWakeups(t *testing.T) {
	const start, wait = cc.Time(time.Hour), time.Second
	var w Wheel
	var ranAt cc.Time
	w.Wake(&Timer{Task: taskFunc(func(now cc.Time) cc.Time { ranAt = now; return cc.Never })}, start.Add(wait))
	const most = int(wait/((slots-1)<<slotShift)) + 3
	now := start
	for wakeups := 0; w.Deadline() != cc.Never; wakeups++ {
		if wakeups == most {
			t.Fatalf("%d wake-ups reached only %v", wakeups, now.Sub(start))
		}
		now = max(now, w.Deadline())
		w.Run(now)
	}
	if ranAt != start.Add(wait) {
		t.Errorf("it ran after %v, want %v", ranAt.Sub(start), wait)
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	var w Wheel
	for i := range 100 {
		w.Wake(&Timer{Task: taskFunc(func(now cc.Time) cc.Time { return now + cc.Time(i)*200_000 })}, Now)
	}
	now := cc.Time(1)
	allocs := testutil.Allocations(0, 10, func() {
		for range 1000 {
			now += 50_000
			w.Run(now)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

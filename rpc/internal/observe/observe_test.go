package observe

import (
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

func TestALongQuickLifeHidesNoRecentLateness(t *testing.T) {
	var l Lateness
	var at time.Duration
	answer := func(n int, every, late time.Duration) snapshot.Lateness {
		for range n {
			at += every
			l.Add(at, late)
		}
		return l.Recent(at)
	}
	answer(100_000, time.Millisecond, time.Microsecond)
	if r := answer(100, 30*time.Millisecond, 30*time.Millisecond); r.Mean() != 30*time.Millisecond {
		t.Errorf("after 3 s of slow answers: %+v", r)
	}
	answer(1, time.Second, time.Second)
	if r := answer(5000, time.Millisecond, time.Microsecond); r.Mean() != time.Microsecond || r.Worst != time.Second || r.WorstAgo != 5*time.Second {
		t.Errorf("5 s after a stall: %+v", r)
	}
	if r := l.Recent(at + time.Minute); r != (snapshot.Lateness{}) {
		t.Errorf("after an idle minute: %+v", r)
	}
	if r := answer(1, time.Hour, time.Millisecond); r.Answers != 1 || r.Worst != time.Millisecond {
		t.Errorf("after an idle hour: %+v", r)
	}
}

func TestAServerCanOnlyNameAWaitThatIsPossible(t *testing.T) {
	for stage := range snapshot.Stages + 1 {
		began := time.Now()
		var c Clock
		c.Enter(snapshot.Unanswered)
		c.SetServerWait(&snapshot.Wait{Stage: stage, At: snapshot.ServerSide, For: 1000 * time.Hour})
		want := snapshot.Wait{Stage: stage, At: snapshot.ServerSide}
		if stage == snapshot.Connecting || stage >= snapshot.Unanswered {
			want = snapshot.Wait{Stage: snapshot.Unanswered, At: snapshot.ClientSide}
		}
		if got := c.Wait(snapshot.ClientSide); got.Stage != want.Stage || got.At != want.At || got.For > time.Since(began) {
			t.Errorf("when the server names stage %d, the wait is %+v", stage, got)
		}
	}
}

func TestAWaitForAConnectionIsNotCountedAsACall(t *testing.T) {
	Record(snapshot.Call{Method: "m", Times: snapshot.Times{snapshot.Connecting: time.Second}})
	if slowest, methods := Recent(); len(slowest) == 0 || len(methods) != 0 {
		t.Errorf("got %+v and %+v", slowest, methods)
	}
}

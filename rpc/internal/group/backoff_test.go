package group

import (
	"testing"
	"time"
)

func TestAShunFollowsHowOftenAMemberFails(t *testing.T) {
	const least, most = 2 * DefaultPatience, time.Minute
	at, now := &member{shuns: newBackoff(least, most)}, time.Now()
	for i, step := range []struct{ healthy, want time.Duration }{
		{0, least}, {time.Second, 2 * time.Second}, {time.Second, 4 * time.Second}, {0, 8 * time.Second},
		{3 * time.Second, 16 * time.Second}, {0, 32 * time.Second}, {0, most}, {0, most},
		// A pause every ten seconds is no reason to stay at the most.
		{10 * time.Second, least}, {24 * time.Hour, least},
	} {
		now = now.Add(step.healthy)
		at.shun(now)
		if got := at.shunnedUntil.Sub(now); got > step.want*5/4 || got < step.want*3/4 {
			t.Fatalf("step %d: after %v of health it is kept off for %v, not about %v", i, step.healthy, got, step.want)
		}
		now = at.shunnedUntil
	}
}

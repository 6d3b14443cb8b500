package heap

import (
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
)

func TestHeadroomLastsWhileLargeMessagesFlow(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for _, c := range []struct {
		name                  string
		limit                 int64
		perPeriod, wantInHand int
	}{
		{"a trickle", 1 << 40, 7, 0},
		{"a flood", 1 << 40, 8, headroomSize},
		{"a flood under a memory limit", headroomMinLimit - 1, 8, 0},
	} {
		debug.SetMemoryLimit(c.limit)
		synctest.Test(t, func(t *testing.T) {
			check := func(when string, want int) {
				synctest.Wait()
				headroom.mu.Lock()
				defer headroom.mu.Unlock()
				if len(headroom.block) != want {
					t.Errorf("%s %s: %d bytes are set aside, want %d", when, c.name, len(headroom.block), want)
				}
			}
			for range 3 {
				for range c.perPeriod {
					if got := len(Collected(headroomSize / 8)); got != headroomSize/8 {
						t.Fatalf("got %d bytes", got)
					}
				}
				time.Sleep(headroomPeriod)
				check("during", c.wantInHand)
			}
			time.Sleep(headroomPeriod)
			check("after", 0)
		})
	}
}

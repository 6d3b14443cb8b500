package cc

import (
	"slices"
	"testing"
	"time"
)

func TestUDMPActsOnWhereTheDelayIsHeading(t *testing.T) {
	const params = "base_target=100us fs_range=0 spike_filter=off alpha=1 slow_start_until=1pkt ai=0.001pkt"
	for _, test := range []struct {
		name         string
		before, then time.Duration
		want         float64
	}{
		{"rising below the target", 55 * us, 90 * us, 32 * (1 - 0.8*25/125)},
		{"steady below it", 90 * us, 90 * us, 32},
	} {
		s := start(t, "udmp", params)
		for _, rtt := range []time.Duration{test.before, test.then} {
			s.wait(rtt)
			s.ack(rtt, 1, 0)
		}
		s.wantWindow(test.name, test.want)
	}
}

func TestTokensFollowTheQuickPaths(t *testing.T) {
	s := start(t, "udmp", "paths=4 path_run=1pkt explore=0")
	steerer := s.Controller.(Steerer)
	round := func() (counts [4]int) {
		var paths []uint8
		for range 32 {
			paths = append(paths, steerer.Steer())
		}
		slices.Sort(paths)
		for _, path := range paths {
			counts[path]++
			steerer.OnDelivery(path, 100*us+time.Duration(path/3)*200*us)
		}
		return counts
	}
	if got := round(); got != [4]int{8, 8, 8, 8} {
		t.Errorf("the first window took the paths %v times", got)
	}
	round()
	round()
	if got := round(); got[3] != 0 || slices.Min(got[:3]) < 8 {
		t.Errorf("with path 3 slow, the fourth window took them %v times", got)
	}

	s.signal(Timeout)
	first := steerer.Steer()
	s.signal(Timeout)
	if first != 0 || steerer.Steer() == 0 {
		t.Error("timeouts do not try path 0 and then another")
	}
}

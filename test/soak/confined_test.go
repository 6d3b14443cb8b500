//go:build linux

package soak

import (
	"flag"
	"fmt"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

var (
	confined = flag.Bool("confined", false, "run TestConfined, which is four more soaks")
	quota    = flag.Int("quota", 20, "the percentage of a core that each process has in TestConfined/quota")
)

func TestConfined(t *testing.T) {
	if !*confined {
		t.Skip("it needs -confined")
	}
	t.Run("GOMAXPROCS=1", func(t *testing.T) {
		runLaunched(t, func(u usage) bool { return u.MaxProcs == 1 }, "env", "GOMAXPROCS=1")
	})
	// All the processes share the core. With more than one P, so do their threads.
	for _, procs := range []int{1, 4} {
		t.Run(fmt.Sprint("one core,GOMAXPROCS=", procs), func(t *testing.T) {
			runLaunched(t, func(u usage) bool { return u.Cores == 1 && u.MaxProcs == procs },
				"env", fmt.Sprint("GOMAXPROCS=", procs), testutil.Program(t, "taskset", "util-linux"), "-c", strconv.Itoa(ownCore()))
		})
	}
	t.Run("quota", func(t *testing.T) {
		s := newSoak(t, largestInHaste)
		containers := make(map[*process]container)
		for _, p := range s.processes {
			c, err := newContainer(t, p.String(), *quota)
			if err != nil {
				testutil.Skipf(t, "a CPU quota needs root, or a delegated cgroup with the cpu controller: %v", err)
			}
			containers[p], p.launcher = c, c.launcher()
		}
		s.run()
		var throttled int
		for _, p := range s.processes {
			n := containers[p].throttled()
			t.Logf("%v used up its quota %d times", p, n)
			throttled += n
			if p.first.Quota > *quota {
				t.Errorf("%v found a quota of %d%%", p, p.first.Quota)
			}
		}
		if throttled == 0 {
			t.Error("no quota was ever reached")
		}
	})
}

// runLaunched is a soak of processes that start through launcher, which must have its effect.
func runLaunched(t *testing.T, effective func(usage) bool, launcher ...string) {
	s := newSoak(t, largestInHaste)
	for _, p := range s.processes {
		p.launcher = launcher
	}
	s.run()
	for _, p := range s.processes {
		if !effective(p.first) {
			t.Errorf("%v ran on %d cores with GOMAXPROCS=%d", p, p.first.Cores, p.first.MaxProcs)
		}
	}
}

// ownCore returns a core that this process may use.
func ownCore() (core int) {
	var allowed unix.CPUSet
	check(unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(core) {
		core++
	}
	return core
}

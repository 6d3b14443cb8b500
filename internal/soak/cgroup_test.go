//go:build linux

package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// quotaPeriod is in microseconds, and is that of Docker and Kubernetes.
	quotaPeriod = 100_000
)

// A cgroup is the directory of one, in either version.
type cgroup string

// newCgroup makes a child of this process's cgroup that may use a percentage of one
// core. It is removed when the test ends.
func newCgroup(t *testing.T, name string, percent int) (cgroup, error) {
	parent, unified, err := ownCgroup()
	if err != nil {
		return "", err
	}
	if unified {
		if err := parent.delegateCPU(t); err != nil {
			return "", err
		}
	}
	c := cgroup(parent.file(fmt.Sprintf("verbatim-soak-%d-%s", os.Getpid(), name)))
	if err := os.Mkdir(string(c), 0o755); err != nil {
		return "", err
	}
	t.Cleanup(func() { check(os.Remove(string(c))) })
	quota := quotaPeriod * percent / 100
	if unified {
		// Only a threaded child can have processes while its parent has some too.
		return c, errors.Join(c.set("cgroup.type", "threaded"), c.set("cpu.max", quota, quotaPeriod))
	}
	return c, errors.Join(c.set("cpu.cfs_period_us", quotaPeriod), c.set("cpu.cfs_quota_us", quota))
}

// ownCgroup finds this process in the hierarchy that has the cpu controller.
func ownCgroup() (c cgroup, unified bool, err error) {
	list, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", false, err
	}
	for line := range strings.Lines(string(list)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case slices.Contains(strings.Split(fields[1], ","), "cpu"):
			return cgroup(filepath.Join(cgroupRoot, "cpu", fields[2])), false, nil
		case fields[1] == "":
			c = cgroup(filepath.Join(cgroupRoot, fields[2]))
		}
	}
	if c == "" {
		return "", false, errors.New("no hierarchy has the cpu controller")
	}
	return c, true, nil
}

// delegateCPU gives the children of a version 2 cgroup the cpu controller, until the test ends.
func (c cgroup) delegateCPU(t *testing.T) error {
	const control = "cgroup.subtree_control"
	enabled, err := os.ReadFile(c.file(control))
	if err != nil || slices.Contains(strings.Fields(string(enabled)), "cpu") {
		return err
	}
	if err := c.set(control, "+cpu"); err != nil {
		return err
	}
	t.Cleanup(func() { check(c.set(control, "-cpu")) })
	return nil
}

func (c cgroup) file(name string) string { return filepath.Join(string(c), name) }

func (c cgroup) set(name string, values ...any) error {
	return os.WriteFile(c.file(name), fmt.Appendln(nil, values...), 0)
}

// launcher enters the cgroup before the program starts, since Go sets GOMAXPROCS by the quota.
func (c cgroup) launcher() []string {
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, c.file("cgroup.procs")}
}

// throttled returns the number of periods in which the quota ran out.
func (c cgroup) throttled() (periods int) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(c.file("cpu.stat")))), "nr_throttled")
	must(fmt.Sscan(rest, &periods))
	return periods
}

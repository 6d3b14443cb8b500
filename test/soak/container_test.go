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

	"github.com/verbatim-rpc/verbatim/internal/cgroup"
)

// quotaPeriod is in microseconds, and is that of Docker and Kubernetes.
const quotaPeriod = 100_000

// A container is the directory of a cgroup, of either version.
type container string

// newContainer makes a child of this process's cgroup that may use a percentage of one
// core. It is removed when the test ends.
func newContainer(t *testing.T, name string, percent int) (container, error) {
	own, ok := cgroup.Own(os.DirFS("/"))
	if !ok {
		return "", errors.New("no hierarchy has the cpu controller")
	}
	parent := container("/" + own.Dir)
	if own.Unified {
		if err := parent.delegateCPU(t); err != nil {
			return "", err
		}
	}
	c := container(parent.file(fmt.Sprintf("verbatim-soak-%d-%s", os.Getpid(), name)))
	if err := os.Mkdir(string(c), 0o755); err != nil {
		return "", err
	}
	t.Cleanup(func() { check(os.Remove(string(c))) })
	quota := quotaPeriod * percent / 100
	if own.Unified {
		// Only a threaded child can have processes while its parent has some too.
		return c, errors.Join(c.set("cgroup.type", "threaded"), c.set("cpu.max", quota, quotaPeriod))
	}
	return c, errors.Join(c.set("cpu.cfs_period_us", quotaPeriod), c.set("cpu.cfs_quota_us", quota))
}

// delegateCPU gives the children of a version 2 cgroup the cpu controller, until the test ends.
func (c container) delegateCPU(t *testing.T) error {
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

func (c container) file(name string) string { return filepath.Join(string(c), name) }

func (c container) set(name string, values ...any) error {
	return os.WriteFile(c.file(name), fmt.Appendln(nil, values...), 0)
}

// launcher enters the cgroup before the program starts, since Go sets GOMAXPROCS by the quota.
func (c container) launcher() []string {
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, c.file("cgroup.procs")}
}

// throttled returns the number of periods in which the quota ran out.
func (c container) throttled() (periods int) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(c.file("cpu.stat")))), "nr_throttled")
	must(fmt.Sscan(rest, &periods))
	return periods
}

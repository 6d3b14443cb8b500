// Package cgroup finds the CPU quota that Linux holds a process to, as in a container.
// It knows both versions of cgroups.
package cgroup

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
)

const mount = "sys/fs/cgroup"

// A Group is a cgroup in the hierarchy that has the cpu controller.
type Group struct {
	// Dir is its directory, without a leading slash.
	Dir string
	// Unified says that it is of version 2.
	Unified bool
}

// Own returns the group of this process, if it has one.
func Own(root fs.FS) (g Group, ok bool) {
	list, _ := fs.ReadFile(root, "proc/self/cgroup") // other systems have none
	for line := range strings.Lines(string(list)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "cpu"):
			return Group{Dir: locate(root, mount+"/cpu", fields[2])}, true
		case fields[1] == "":
			g, ok = Group{locate(root, mount, fields[2]), true}, true
		}
	}
	return g, ok
}

// locate allows for a container that has only its own group mounted, and is told the
// host's name for it.
func locate(root fs.FS, hierarchy, name string) string {
	dir := path.Join(hierarchy, name)
	if _, err := fs.Stat(root, dir); err != nil {
		return hierarchy
	}
	return dir
}

// Rationed reports whether this process has a quota of one core or less. Spinning would use that
// up, and everything would then wait for the next period of 100 ms. The first call reads files, so
// it belongs in set-up.
var Rationed = sync.OnceValue(func() bool { return Cores(os.DirFS("/")) <= 1 })

// Cores returns how many cores' time this process may use, by the lowest quota of its
// group and those above it. It is infinite if none can be found.
func Cores(root fs.FS) float64 {
	cores := math.Inf(1)
	for g, _ := Own(root); strings.HasPrefix(g.Dir, mount); g.Dir = path.Dir(g.Dir) {
		read := func(name string) string {
			content, _ := fs.ReadFile(root, path.Join(g.Dir, name)) // it then sets no quota
			return string(content)
		}
		text := read("cpu.max")
		if !g.Unified {
			text = read("cpu.cfs_quota_us") + " " + read("cpu.cfs_period_us")
		}
		// No quota is "max" in version 2, and -1 in version 1.
		var quota, period int64
		if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 {
			cores = min(cores, float64(quota)/float64(period))
		}
	}
	return cores
}

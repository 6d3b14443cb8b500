package cgroup

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestCores(t *testing.T) {
	type files = map[string]string // below the mount
	for name, c := range map[string]struct {
		own   string
		files files
		want  float64
	}{
		"no cgroups":       {"", nil, math.Inf(1)},
		"v2, no quota":     {"0::/a\n", files{"a/cpu.max": "max 100000\n"}, math.Inf(1)},
		"v2, a container":  {"0::/\n", files{"cpu.max": "20000 100000\n"}, 0.2},
		"v2, lower above":  {"0::/pod/a\n", files{"pod/cpu.max": "50000 100000\n", "pod/a/cpu.max": "300000 100000\n"}, 0.5},
		"v2, out of sight": {"0::/../../b\n", files{"cpu.max": "max 100000\n"}, math.Inf(1)},
		"v1, no quota":     {"1:cpu:/\n", files{"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.Inf(1)},
		"v1, the host's name": {
			"3:cpuset:/x\n2:cpu,cpuacct:/docker/a\n0::/y\n",
			files{"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1.5,
		},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.own)}}
		for file, content := range c.files {
			root[mount+"/"+file] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := Cores(root); got != c.want {
			t.Errorf("%s: got %v cores, want %v", name, got, c.want)
		}
	}
}

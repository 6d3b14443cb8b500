package cgroup

import (
	"strings"
	"testing"
	"testing/fstest"
)

// FuzzCores checks that whatever the files hold, a process is allowed some time.
func FuzzCores(f *testing.F) {
	f.Add("0::/a\n", "20000", "100000\n")
	f.Add("0::/../../b\n", "max", "100000")
	f.Add("3:cpuset:/x\n2:cpu,cpuacct:/a\n0::/y\n", "-1\n", "100000\n")
	f.Add("0::/\n", "1", "-1")
	f.Fuzz(func(t *testing.T, own, quota, period string) {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(own)}}
		for _, dir := range []string{"", "/a"} {
			root[mount+dir+"/cpu.max"] = &fstest.MapFile{Data: []byte(quota + " " + period)}
			root[mount+"/cpu"+dir+"/cpu.cfs_quota_us"] = &fstest.MapFile{Data: []byte(quota)}
			root[mount+"/cpu"+dir+"/cpu.cfs_period_us"] = &fstest.MapFile{Data: []byte(period)}
		}
		if g, ok := Own(root); ok && strings.HasPrefix(g.Dir, "/") {
			t.Errorf("the group is in %q", g.Dir)
		}
		if cores := Cores(root); !(cores > 0) {
			t.Errorf("it may use %v cores", cores)
		}
	})
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/Mellanox/rdmamap"
)

func TestTrafficClass(t *testing.T) {
	const ofed, cm = "nic0/tc/1/traffic_class", "cm/nic0/ports/1/default_roce_tos"
	defer func(dir string) { cmDir = dir }(cmDir)
	for _, test := range []struct {
		tree   sysfs
		class  uint8
		origin string
	}{
		{sysfs{}, 106, "sets none"},
		{sysfs{ofed: "", cm: "0"}, 106, "sets none"},
		{sysfs{ofed: "Global tclass=162", cm: "96"}, 162, ofed},
		{sysfs{ofed: "Global tclass=0"}, 2, ofed},
		{sysfs{ofed: "Global tclass=-1", cm: "96"}, 96, cm},
	} {
		test.tree.mount(t)
		cmDir = filepath.Join(rdmamap.RdmaClassDir, "cm")
		if class, origin := (Port{Device: "nic0", Number: 1}).sysfs().readClass(); class != test.class || !strings.Contains(origin, test.origin) {
			t.Errorf("%v gave %d because %q", test.tree, class, origin)
		}
	}
}

func TestPartitionsAndRate(t *testing.T) {
	tree := sysfs{}
	path := tree.port("hca0", 1, "4: ACTIVE", "InfiniBand", "0x5")
	tree[path+"rate"] = "2.5 Gb/sec (1X SDR)"
	for i, key := range []string{"0x7fff", "0x0000", "0x8000", "0x8001", "0x0002"} {
		tree[path+"pkeys/"+string(rune('0'+i))] = key
	}
	tree.mount(t)
	port := Port{Device: "hca0", Number: 1}
	if keys, rate := port.Partitions(), port.sysfs().readRate(); !slices.Equal(keys, []PKey{0x7fff, 0x8001, 2}) || rate != 2.5e9/8 {
		t.Errorf("the keys are %v, and the rate %v", keys, rate)
	}
	for key, want := range map[PKey]uint16{0: 3, 0x7fff: 0, 2: 4} {
		port.Partition = key
		if index, err := port.pkeyIndex(); index != want || err != nil {
			t.Errorf("the key %v is at %d, want %d: %v", key, index, want, err)
		}
	}
	port.Partition = 0x8009
	if _, err := port.pkeyIndex(); err == nil {
		t.Error("a key that the port lacks was found")
	}
}

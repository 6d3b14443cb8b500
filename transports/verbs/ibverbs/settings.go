//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/Mellanox/rdmamap"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// This file reads what a fabric's administrators have set on a port.

// usualClass is DSCP 26 with ECT(0), which NVIDIA's and Broadcom's guides make lossless.
const usualClass = 106

// cmDir holds the settings of the kernel's connection manager.
var cmDir = "/sys/kernel/config/rdma_cm"

func (p Port) sysfs() *PortInfo { return &PortInfo{Device: p.Device, Number: p.Number} }

// readClass returns the traffic class of a RoCE port, and where that comes from.
func (p *PortInfo) readClass() (class uint8, origin string) {
	number := strconv.Itoa(p.Number)
	file := filepath.Join(rdmamap.RdmaClassDir, p.Device, "tc", number, "traffic_class")
	if scan(file, "Global tclass=%d", &class) {
		return max(class, verbs.BestEffort), "it is set in " + file
	}
	file = filepath.Join(cmDir, p.Device, "ports", number, "default_roce_tos")
	if scan(file, "%d", &class) && class != 0 { // it reads 0 until it is set
		return class, "it is set in " + file
	}
	return usualClass, "the port sets none, and this is the lossless class of most fabrics"
}

// scan reports whether a file is there, and starts with a value in this format.
func scan(file, format string, value any) bool {
	data, _ := os.ReadFile(file)
	_, err := fmt.Sscanf(string(data), format, value)
	return err == nil
}

func (p *PortInfo) readRate() cc.Rate {
	var gigabits float64
	scan(p.path("rate"), "%g Gb/sec", &gigabits)
	return cc.Rate(gigabits * 1e9 / 8)
}

// emulated tells Soft-RoCE by its "parent" attribute (rxe_verbs.c).
func (p *PortInfo) emulated() bool {
	_, err := os.Stat(filepath.Join(rdmamap.RdmaClassDir, p.Device, "parent"))
	return err == nil
}

// pkeyTable is empty on Ethernet, and has a 0 for each unused entry.
func (p Port) pkeyTable() (table []PKey) {
	sysfs := p.sysfs()
	if sysfs.read("link_layer") != linkInfiniBand {
		return nil
	}
	for key := PKey(0); scan(sysfs.path("pkeys", strconv.Itoa(len(table))), "0x%x", &key); {
		if key == fullMember { // of no partition
			key = 0
		}
		table = append(table, key)
	}
	return table
}

// Partitions returns the keys that the subnet manager has given an InfiniBand port.
func (p Port) Partitions() []PKey {
	return slices.DeleteFunc(p.pkeyTable(), func(key PKey) bool { return key == 0 })
}

func (p Port) pkeyIndex() (uint16, error) {
	table := p.pkeyTable()
	if p.Partition == 0 {
		return uint16(max(slices.IndexFunc(table, func(key PKey) bool { return key > fullMember }), 0)), nil
	}
	index := slices.Index(table, p.Partition)
	if index < 0 {
		return 0, fmt.Errorf("the port has no partition key %v", p.Partition)
	}
	return uint16(index), nil
}

package otelrpc

import (
	"strconv"

	"github.com/Mellanox/rdmamap"
)

// readPorts returns the counters of every RDMA port of this machine.
func readPorts() (all []portCounter) {
	for _, device := range rdmamap.GetRdmaDeviceList() {
		for _, name := range rdmamap.GetPorts(device) {
			port, err := strconv.Atoi(name)
			if err != nil {
				continue
			}
			// A driver may have either folder alone, so a missing one is no error.
			standard, _ := rdmamap.GetRdmaSysfsStats(device, port)
			vendor, _ := rdmamap.GetRdmaSysfsHwStats(device, port)
			for _, c := range append(standard, vendor...) {
				if c.Name != "lifespan" { // it is a setting among the counters
					all = append(all, portCounter{device, c.Name, port, c.Value})
				}
			}
		}
	}
	return all
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"
)

const (
	stateActive    = "ACTIVE"
	linkEthernet   = "Ethernet"
	linkInfiniBand = "InfiniBand"
)

// wholeTable is how many GIDs an address vector's 8-bit index can name.
const wholeTable = 256

// It names no machine, since a peer may be the one to show it.
var errNoDevice = errors.New("there is no RDMA device: " +
	"load the NIC's RDMA driver, or make a Soft-RoCE device with `sudo verbatim rxe up`")

// List describes every port of every device, or says why there is none.
func List() ([]PortInfo, error) {
	devices := deviceNames()
	if len(devices) == 0 {
		return nil, errNoDevice
	}
	var ports []PortInfo
	for _, device := range devices {
		for _, p := range readPorts(device, wholeTable) {
			p.Rate = p.read("rate")
			p.Errors = p.readErrors()
			if p.LinkLayer == linkEthernet {
				p.TrafficClass, p.ClassOrigin = p.readClass()
			}
			var openErr error
			p.MTU, openErr = queryMTU(device, p.Number)
			if _, err := p.offer(request{Selector: Selector{GID: AnyGID}, anyAddress: true}); err != nil {
				p.Problem = err.Error()
			} else if openErr != nil {
				p.Problem = openErr.Error()
			}
			ports = append(ports, p)
		}
	}
	return ports, nil
}

func deviceNames() []string {
	return slices.Sorted(slices.Values(rdmamap.GetRdmaDeviceList()))
}

// readPorts fills in what the choice of a port depends on.
func readPorts(device string, maxGap int) []PortInfo {
	var ports []PortInfo
	for _, number := range numbers(rdmamap.GetPorts(device)) {
		p := PortInfo{Device: device, Number: number}
		_, p.State, _ = strings.Cut(p.read("state"), ": ") // "4: ACTIVE"
		p.LinkLayer = p.read("link_layer")
		if lid, err := strconv.ParseUint(p.read("lid"), 0, 16); err == nil && lid != 0xffff {
			p.LID = uint16(lid)
		}
		p.GIDs = p.readGIDs(maxGap)
		ports = append(ports, p)
	}
	return ports
}

// readGIDs skips holes in the table, which read as zeros or fail to read. In a
// container, so do the entries of other network namespaces. It gives up after
// maxGap holes in a row.
func (p *PortInfo) readGIDs(maxGap int) []GID {
	var gids []GID
	for index, gap := 0, 0; index < wholeTable && gap < maxGap; index++ {
		name := strconv.Itoa(index)
		address, err := netip.ParseAddr(p.read("gids", name))
		if err != nil || address.IsUnspecified() || address == emptyInfiniBandGID {
			gap++
			continue
		}
		gap = 0
		gids = append(gids, GID{
			Index:   index,
			Address: address.Unmap(),
			RoCEv2:  p.read("gid_attrs", "types", name) == "RoCE v2",
			Netdev:  p.read("gid_attrs", "ndevs", name),
		})
	}
	return gids
}

// emptyInfiniBandGID is the default subnet prefix with no GUID.
var emptyInfiniBandGID = netip.AddrFrom16([16]byte{0xfe, 0x80})

// errorCounter matches, in every driver's spelling, what counts trouble.
var errorCounter = regexp.MustCompile(`(?i)err|drop|discard|nak|rnr|timeout|retr|dup|out_of_|downed|cnp|ecn`)

func (p *PortInfo) readErrors() map[string]uint64 {
	// A driver may have either folder alone, so a missing one is no error.
	standard, _ := rdmamap.GetRdmaSysfsStats(p.Device, p.Number)
	vendor, _ := rdmamap.GetRdmaSysfsHwStats(p.Device, p.Number)
	counters := map[string]uint64{}
	for _, c := range append(standard, vendor...) {
		counters[c.Name] = c.Value
	}
	maps.DeleteFunc(counters, func(name string, n uint64) bool { return n == 0 || !errorCounter.MatchString(name) })
	return counters
}

func (p *PortInfo) path(names ...string) string {
	return filepath.Join(rdmamap.RdmaClassDir, p.Device, rdmamap.RdmaPortsdir, strconv.Itoa(p.Number), filepath.Join(names...))
}

// read returns an attribute, or nothing if it is unreadable.
func (p *PortInfo) read(names ...string) string {
	data, _ := os.ReadFile(p.path(names...))
	return strings.TrimSpace(string(data))
}

func (p *PortInfo) errorf(format string, args ...any) error {
	return fmt.Errorf("%s port %d %s", p.Device, p.Number, fmt.Sprintf(format, args...))
}

// numbers returns the names that are numbers, in order.
func numbers(names []string) []int {
	var sorted []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			sorted = append(sorted, n)
		}
	}
	slices.Sort(sorted)
	return sorted
}

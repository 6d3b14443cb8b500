package doctor

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	bufferFix  = "run `sudo sysctl -w net.core.rmem_max=8388608 net.core.wmem_max=8388608`"
	offloadFix = "use Linux 5.12 or later, unset VERBATIM_GSO, and build without the tag portable"
)

func hasGRO(fd int) bool { return option(fd, unix.IPPROTO_UDP, unix.UDP_GRO) != 0 }

func udpErrors() map[string]uint64 {
	snmp, _ := os.ReadFile("/proc/net/snmp") // a sandbox may hide it
	return parseUDPErrors(string(snmp))
}

// parseUDPErrors reads the line of names and the line of values that start "Udp:".
func parseUDPErrors(snmp string) map[string]uint64 {
	counters := map[string]uint64{}
	var names []string
	for line := range strings.Lines(snmp) {
		rest, ok := strings.CutPrefix(line, "Udp:")
		if !ok {
			continue
		}
		if names == nil {
			names = strings.Fields(rest)
			continue
		}
		for i, value := range strings.Fields(rest) {
			if n, _ := strconv.ParseUint(value, 10, 64); n > 0 && i < len(names) && strings.HasSuffix(names[i], "Errors") {
				counters[names[i]] = n
			}
		}
	}
	return counters
}

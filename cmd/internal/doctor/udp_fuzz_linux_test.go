package doctor

import (
	"strings"
	"testing"
)

// FuzzUDPErrors checks that only counts of errors come out of the kernel's file, and none that is 0.
func FuzzUDPErrors(f *testing.F) {
	f.Add("Ip: Forwarding\nIp: 1\nUdp: InDatagrams InErrors RcvbufErrors\nUdp: 9 3 0 7\nUdpLite: InErrors\n")
	f.Fuzz(func(t *testing.T, snmp string) {
		for name, n := range parseUDPErrors(snmp) {
			if n == 0 || !strings.HasSuffix(name, "Errors") || !strings.Contains(snmp, name) {
				t.Errorf("it counts %d of %q", n, name)
			}
		}
	})
}

package doctor

import (
	"maps"
	"testing"
)

func TestParseUDPErrors(t *testing.T) {
	const snmp = `Tcp: InErrs
Tcp: 9
Udp: InDatagrams NoPorts InErrors OutDatagrams RcvbufErrors SndbufErrors InCsumErrors
Udp: 100 3 12 90 11 0 1
UdpLite: InErrors
UdpLite: 5
`
	want := map[string]uint64{"InErrors": 12, "RcvbufErrors": 11, "InCsumErrors": 1}
	if got := parseUDPErrors(snmp); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOffloadsThatAreOffShow(t *testing.T) {
	t.Setenv("VERBATIM_GSO", "off")
	if u := examineUDP(); u.Error != "" || u.GSO || u.GRO {
		t.Errorf("%+v", u)
	}
}

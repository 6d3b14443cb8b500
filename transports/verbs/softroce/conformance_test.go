package softroce_test

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

var loopbacks = map[string]netip.Addr{"IPv4": netip.MustParseAddr("127.0.0.1"), "IPv6": netip.IPv6Loopback()}

// listen opens a socket that the caller must close.
func listen(t testing.TB, ip netip.Addr) softroce.Wire {
	t.Helper()
	wire, err := softroce.Listen(netip.AddrPortFrom(ip, 0))
	if err != nil && ip.Is6() {
		t.Skipf("no IPv6 loopback: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	return wire
}

func TestConformsOnSockets(t *testing.T) {
	for name, ip := range loopbacks {
		for _, gso := range []string{"on", "off"} {
			t.Run(name+"/GSO="+gso, func(t *testing.T) {
				t.Setenv("VERBATIM_GSO", gso)
				verbstest.Run(t, func(t *testing.T) (a, b verbs.Device) {
					return softroce.New(listen(t, ip), rand.NewPCG(1, 1)), softroce.New(listen(t, ip), rand.NewPCG(2, 2))
				})
			})
		}
	}
}

// Package rdmatest finds the RDMA device that a test needs, or skips the test.
package rdmatest

import (
	"net/netip"
	"os"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// Port returns the port to test: one of the device that VERBATIM_DEVICE names,
// or else the first usable one. A named device that is unusable fails the test.
// VERBATIM_ADDRESS picks one of its IP addresses.
func Port(t testing.TB) ibverbs.Port {
	t.Helper()
	name := os.Getenv("VERBATIM_DEVICE")
	address, _ := netip.ParseAddr(os.Getenv("VERBATIM_ADDRESS"))
	port, err := ibverbs.Choose(ibverbs.Selector{Device: name, GID: ibverbs.AnyGID, Local: address})
	switch want := os.Getenv("VERBATIM_ADDRESS"); {
	case want != "" && (err != nil || port.Address != address):
		t.Fatalf("VERBATIM_ADDRESS=%s, but the choice is %v: %v", want, port, err)
	case err != nil && name != "":
		t.Fatalf("VERBATIM_DEVICE=%s, but %v", name, err)
	case err != nil:
		testutil.Skipf(t, "%v", err)
	}
	return port
}

// Open opens [Port], and closes it when the test ends.
func Open(t testing.TB) verbs.Device {
	t.Helper()
	device, err := ibverbs.Open(Port(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	return device
}

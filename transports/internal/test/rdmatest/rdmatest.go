// Package rdmatest finds what tests of real RDMA need, and skips them when it
// is missing. With VERBATIM_REQUIRE_RDMA=1 they fail instead, so that a machine
// which is meant to run them cannot pass by skipping.
package rdmatest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// Required reports whether this machine is meant to run every test.
func Required() bool { return os.Getenv("VERBATIM_REQUIRE_RDMA") == "1" }

// Skipf ends a test for want of a device, a program or a file.
func Skipf(t testing.TB, format string, args ...any) {
	t.Helper()
	if Required() {
		t.Fatalf("VERBATIM_REQUIRE_RDMA=1, but "+format, args...)
	}
	t.Skipf(format, args...)
}

// Port returns the port to test: one of the device that VERBATIM_DEVICE names,
// or else the first usable one. A named device that is unusable fails the test.
func Port(t testing.TB) ibverbs.Port {
	t.Helper()
	name := os.Getenv("VERBATIM_DEVICE")
	port, err := ibverbs.Choose(ibverbs.Selector{Device: name, GID: ibverbs.AnyGID})
	switch {
	case err != nil && name != "":
		t.Fatalf("VERBATIM_DEVICE=%s, but %v", name, err)
	case err != nil:
		Skipf(t, "%v", err)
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

// Program returns the path of a program that the Debian package provides.
func Program(t testing.TB, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Skipf(t, "%s is missing: install %s", name, debianPackage)
	}
	return path
}

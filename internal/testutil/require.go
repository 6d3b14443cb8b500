package testutil

import (
	"os"
	"os/exec"
	"testing"
)

// Required reports whether this machine is meant to run every test.
func Required() bool { return os.Getenv("VERBATIM_REQUIRE_RDMA") == "1" }

// Skipf ends a test for want of a device, a program or a file. With VERBATIM_REQUIRE_RDMA=1
// it fails instead, so that a machine which is meant to run the test cannot pass by skipping.
func Skipf(t testing.TB, format string, args ...any) {
	t.Helper()
	if Required() {
		t.Fatalf("VERBATIM_REQUIRE_RDMA=1, but "+format, args...)
	}
	t.Skipf(format, args...)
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

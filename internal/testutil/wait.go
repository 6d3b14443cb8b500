// Package testutil holds what the tests of several folders share: waiting for a condition,
// test data, and skipping for want of a program or a device.
package testutil

import (
	"testing"
	"time"
)

// Patience bounds each wait. Only a test that fails waits so long, so it allows
// for a loaded machine and for an emulated one.
const Patience = 2 * time.Minute

// Eventually waits until done returns true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !Settles(Patience, done) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

// Settles reports whether done returns true within limit.
func Settles(limit time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(100 * time.Microsecond) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

// Package flatctest lets tests be judged by flatc, the FlatBuffers compiler, and
// makes up schemas and values to put before it.
package flatctest

import (
	"os"
	"os/exec"
	"testing"
)

// requireVariable, if set, makes a missing flatc a failure.
const requireVariable = "VERBATIM_REQUIRE_FLATC"

// Require skips the test if flatc is not installed.
func Require(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("flatc"); err != nil {
		if os.Getenv(requireVariable) != "" {
			t.Fatalf("flatc is not on PATH, and %s is set", requireVariable)
		}
		t.Skip("flatc is not on PATH")
	}
}

// Run runs flatc, which must succeed.
func Run(t testing.TB, args ...string) {
	t.Helper()
	Require(t)
	if out, err := exec.CommandContext(t.Context(), "flatc", append([]string{"--no-warnings"}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("flatc: %v\n%s", err, out)
	}
}

// Accepts reports whether flatc succeeds.
func Accepts(t testing.TB, args ...string) bool {
	t.Helper()
	Require(t)
	return exec.CommandContext(t.Context(), "flatc", args...).Run() == nil
}

// Upstream returns the folder of the FlatBuffers project's test files, or skips the test.
func Upstream(t testing.TB) string {
	t.Helper()
	const variable = "VERBATIM_FLATBUFFERS_TESTS"
	dir := os.Getenv(variable)
	if dir == "" {
		t.Skipf("set %s to the absolute path of the FlatBuffers project's test files", variable)
	}
	return dir
}

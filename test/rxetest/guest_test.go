//go:build rxe

package rxetest

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// The two ends of the private link that "verbatim rxe run --host" makes.
var (
	hostIP, guestIP     = netip.MustParseAddr("10.77.0.1"), netip.MustParseAddr("10.77.0.2")
	hostIPv6, guestIPv6 = netip.MustParseAddr("fd77::1"), netip.MustParseAddr("fd77::2")
)

const (
	module = "github.com/verbatim-rpc/verbatim"
	// sideVariable tells a copy of the test binary which side it plays.
	sideVariable = "VERBATIM_RXETEST_SIDE"
	selfName     = "rxetest.test"
	// guestTimeout bounds one run, booting included.
	guestTimeout = 8 * time.Minute
)

var (
	// binaries is the folder of the programs that were built. Any user can read
	// it, and it is on the PATH of both sides.
	binaries string
	building sync.Mutex
)

func TestMain(m *testing.M) {
	if side() == "" {
		if err := makeBinaries(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		defer os.RemoveAll(binaries)
	}
	m.Run()
}

// makeBinaries starts the folder with a copy of this test binary, since go test
// keeps the original from other users.
func makeBinaries() (err error) {
	if binaries, err = os.MkdirTemp("", "rxetest"); err != nil {
		return err
	}
	self, err := os.ReadFile("/proc/self/exe")
	return errors.Join(err,
		os.Chmod(binaries, 0o755),
		os.WriteFile(filepath.Join(binaries, selfName), self, 0o755),
		os.Setenv("PATH", binaries+string(filepath.ListSeparator)+os.Getenv("PATH")))
}

// build returns the path of a program of this module, such as "cmd/verbatim".
// Each is built once.
func build(t *testing.T, pkg string) string {
	t.Helper()
	return compile(t, path.Base(pkg), pkg, "build")
}

// buildTests builds the tests of a package of this module, as NAME.test.
func buildTests(t *testing.T, pkg string) {
	t.Helper()
	compile(t, path.Base(pkg)+".test", pkg, "test", "-c")
}

func compile(t *testing.T, name, pkg string, command ...string) string {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	binary := filepath.Join(binaries, name)
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	cmd := exec.Command("go", append(command, "-o", binary, path.Join(module, pkg))...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return binary
}

// runGuest runs a shell script in a new guest, with more flags of "verbatim rxe
// run", and returns the output of both sides. The test fails if the run does.
func runGuest(t *testing.T, script string, flags ...string) string {
	t.Helper()
	testutil.Program(t, "qemu-system-x86_64", "qemu-system-x86")
	if os.Geteuid() != 0 {
		testutil.Skipf(t, "a link to a guest needs root")
	}
	args := append([]string{"rxe", "run", "--timeout", guestTimeout.String()}, flags...)
	cmd := exec.CommandContext(t.Context(), build(t, "cmd/verbatim"), append(args, "--", "sh", "-ec", script)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it stops QEMU
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("verbatim rxe run: %v\n%s", err, out)
	}
	t.Logf("%s", out)
	return string(out)
}

// again returns a shell command that runs the top-level test t once more, with
// side returning name. It is how a test runs Go code in the guest, or on the
// host's end of the link.
func again(t *testing.T, name string) string {
	t.Helper()
	return fmt.Sprintf("%s=%s %s -test.v -test.run %s", sideVariable, quote(name), selfName, quote("^"+t.Name()+"$"))
}

// mustPass checks that a test binary's verbose output shows each test passing, so
// that none is lost to a skip or a new name.
func mustPass(t *testing.T, out string, tests ...string) {
	t.Helper()
	for _, name := range tests {
		if !strings.Contains(out, "--- PASS: "+name+" (") {
			t.Errorf("%s did not pass", name)
		}
	}
	if strings.Contains(out, "--- SKIP") {
		t.Error("a test was skipped")
	}
}

// side is empty in the process that go test started.
func side() string { return os.Getenv(sideVariable) }

// quote makes s one word of a shell command.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

//go:build rxe

package rxetest

import (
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

	"github.com/verbatim-rpc/verbatim/internal/rdmatest"
)

// The two ends of the private link that "verbatim rxe run --host" makes.
var hostIP, guestIP = netip.MustParseAddr("10.77.0.1"), netip.MustParseAddr("10.77.0.2")

const (
	module = "github.com/verbatim-rpc/verbatim"
	// sideVariable tells a copy of the test binary which side it plays.
	sideVariable = "VERBATIM_RXETEST_SIDE"
	// guestTimeout bounds one run, booting included.
	guestTimeout = 5 * time.Minute
)

var (
	// binaries is the folder of the programs that were built.
	binaries string
	building sync.Mutex
)

func TestMain(m *testing.M) {
	if side() == "" {
		var err error
		if binaries, err = os.MkdirTemp("", "rxetest"); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		defer os.RemoveAll(binaries)
	}
	m.Run()
}

// build returns the path of a program of this module, such as "cmd/verbatim".
// Each is built once.
func build(t *testing.T, pkg string) string {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	binary := filepath.Join(binaries, path.Base(pkg))
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	if out, err := exec.Command("go", "build", "-o", binary, path.Join(module, pkg)).CombinedOutput(); err != nil {
		t.Fatalf("go build %s: %v\n%s", pkg, err, out)
	}
	return binary
}

// runGuest runs a shell script in a new guest, with more flags of "verbatim rxe
// run", and returns the output of both sides. The test fails if the run does.
func runGuest(t *testing.T, script string, flags ...string) string {
	t.Helper()
	rdmatest.Program(t, "qemu-system-x86_64", "qemu-system-x86")
	if os.Geteuid() != 0 {
		rdmatest.Skipf(t, "a link to a guest needs root")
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
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%s=%s %s -test.v -test.run %s", sideVariable, quote(name), quote(self), quote("^"+t.Name()+"$"))
}

// side is empty in the process that go test started.
func side() string { return os.Getenv(sideVariable) }

// quote makes s one word of a shell command.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

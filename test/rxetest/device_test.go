//go:build rxe

package rxetest

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// suites are the tests of other packages that need a device.
var suites = []struct{ binary, pkg, pattern, main string }{
	{"ibverbs.test", "transports/verbs/ibverbs", "^TestDevice", "TestDeviceConforms"},
	{"rc.test", "transports/rc", "^TestConnOnDevice$", "TestConnOnDevice"},
	{"ud.test", "transports/ud", "^TestConnOnDevice$", "TestConnOnDevice"},
}

func TestAsRoot(t *testing.T) {
	if side() == "" {
		inGuest(t)
		return
	}
	if _, unlimited := ibverbs.MemlockLimit(); !unlimited {
		t.Fatal("locked memory is limited")
	}
	useDevice(t, guestIP, false)
	t.Run("IdleMemory", testIdleMemory)
	t.Run("Fallback", func(t *testing.T) { testFallback(t, brokenByRoot) })
}

func TestUnprivileged(t *testing.T) {
	if side() == "" {
		inGuest(t, "--user", "nobody", "--memlock", "8MiB")
		return
	}
	if limit, unlimited := ibverbs.MemlockLimit(); os.Geteuid() == 0 || unlimited || limit != 8<<20 {
		t.Fatalf("user %d may lock %d bytes (unlimited: %t)", os.Geteuid(), limit, unlimited)
	}
	useDevice(t, guestIPv6, true)
	t.Run("Fallback", func(t *testing.T) { testFallback(t, brokenByAnyone) })
}

// inGuest builds the programs that t needs, and runs it again in a guest.
func inGuest(t *testing.T, flags ...string) {
	build(t, "examples/kvstore")
	for _, s := range suites {
		buildTests(t, s.pkg)
	}
	mustPass(t, runGuest(t, again(t, "guest"), flags...), t.Name())
}

// useDevice runs the suites from this address.
func useDevice(t *testing.T, address netip.Addr, scarce bool) {
	for _, s := range suites {
		t.Run(s.binary, func(t *testing.T) {
			command := fmt.Sprintf("VERBATIM_REQUIRE_RDMA=1 VERBATIM_DEVICE=rxe0 VERBATIM_ADDRESS=%v %s -test.v -test.run %s",
				address, s.binary, quote(s.pattern))
			out := succeed(t, command)
			mustPass(t, out, s.main)
			if t.Failed() {
				t.Log(out)
			}
			t.Logf("%d tests passed", strings.Count(out, "--- PASS"))
		})
	}
	const size = 64 << 20
	for name, command := range map[string]string{
		"KVStoreNamed":  fmt.Sprintf("kvstore -size %d -device rxe0", size),
		"KVStoreChosen": kvstoreOnRC(size),
	} {
		t.Run(name, func(t *testing.T) {
			out := succeedPatiently(t, command)
			mustContain(t, out, "transport: rc on rxe0 (", fmt.Sprintf("blob = %d bytes, intact", size))
		})
	}
	t.Run("Doctor", func(t *testing.T) {
		out := succeedPatiently(t, "verbatim doctor --json")
		var r struct {
			Ports      []ibverbs.PortInfo
			Connection struct {
				Device       string
				TrafficClass uint8 `json:"tclass"`
			}
			Problems []string
		}
		if err := json.Unmarshal([]byte(out), &r); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		if len(r.Ports) != 1 || r.Ports[0].Device != "rxe0" || r.Ports[0].MTU != 4096 || r.Connection.Device != "rxe0" ||
			r.Connection.TrafficClass != 106 || r.Ports[0].TrafficClass != 106 ||
			strings.Contains(strings.Join(r.Problems, "\n"), "ulimit -l") != scarce {
			t.Error(out)
		}
	})
}

// kvstoreOnRC is a command that runs both ends of kvstore, and leaves the choice of device to them.
func kvstoreOnRC(size int) string {
	return fmt.Sprintf(`sh -c 'echo $$; exec kvstore -serve 127.0.0.1:0' |
		{ read pid; trap "kill $pid" EXIT; read _ _ address; kvstore -size %d -target rc://$address; }`, size)
}

// shell runs a command on this side, and returns all its output.
func shell(t *testing.T, command string) (string, error) {
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", command).CombinedOutput()
	return string(out), err
}

func succeed(t *testing.T, command string) string {
	t.Helper()
	out, err := shell(t, command)
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return out
}

// Auto passes over a path whose probe takes 250 ms, and an emulated guest can
// stall for longer. So a try that ends with missedProbe, and no other, is repeated.
const (
	missedProbe = "got no answer in"
	probeTries  = 4
)

func succeedPatiently(t *testing.T, command string) (out string) {
	t.Helper()
	for range probeTries {
		out = succeed(t, command)
		if !strings.Contains(out, missedProbe) {
			break
		}
		t.Logf("a probe was late:\n%s", out)
	}
	return out
}

func mustContain(t *testing.T, out string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(out, want) {
			t.Errorf("%q is not in:\n%s", want, out)
		}
	}
}

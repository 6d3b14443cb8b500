//go:build rxe

package rxetest

import (
	"fmt"
	"testing"
)

// A breakage makes rxe0 unusable for one command.
type breakage struct {
	name string
	// wrapper is a shell command, with %s for one word: the script that it runs.
	wrapper string
	cause   string
}

var brokenByRoot = []breakage{
	{"NoLibrary", hiding("mount --bind /dev/null /usr/lib/*/libibverbs.so.1"), "libibverbs did not load"},
	{"NoDeviceFile", hiding("mount -t tmpfs none /dev/infiniband"), "pass /dev/infiniband into any container"},
	{"NoDevice", hiding("mount -t tmpfs none /sys/class/infiniband"), "there is no RDMA device: load"},
	{"PortDown", "busybox ip link set eth0 down; trap 'busybox ip link set eth0 up' EXIT; sh -c %s", "rxe0 port 1 is down"},
}

var brokenByAnyone = []breakage{
	{"NoMemlock", "ulimit -l 16; sh -c %s", "the memlock limit is 16 KiB"},
}

// hiding runs a script in a mount namespace of its own, after a mount.
func hiding(mount string) string {
	return "busybox unshare -m sh -ec " + quote("busybox "+mount+`; sh -c "$0"`) + " %s"
}

func testFallback(t *testing.T, breakages []breakage) {
	for _, b := range breakages {
		t.Run(b.name, func(t *testing.T) {
			broken := func(command string) string { return fmt.Sprintf(b.wrapper, quote(command)) }

			out := succeedPatiently(t, broken(kvstoreOnRC(100_000)))
			mustContain(t, out, "transport: rc on soft (", "; not rc on an RDMA device: ", b.cause, "intact")

			out, err := shell(t, broken("kvstore -device rxe0"))
			if err == nil {
				t.Errorf("a named device fell back:\n%s", out)
			}
			mustContain(t, out, "rc on rxe0: ", b.cause)

			mustContain(t, succeedPatiently(t, broken("verbatim doctor")), "rc on soft (", b.cause)
		})
	}
}

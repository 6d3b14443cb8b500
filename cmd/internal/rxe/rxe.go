// Package rxe provides the kernel's Soft-RoCE device to machines without an
// RDMA NIC: on the machine itself ([Up], [Down]), or in a QEMU guest that lasts
// for one command ([Run]).
//
// The guest boots a distribution's kernel with a small initramfs, mounts the
// host's files under a layer in memory, and starts this same executable as its
// first process ([Guest]). The two talk over a virtio port, which keeps the
// command's output apart from the kernel's.
package rxe

import (
	"errors"
	"io"
	"net/netip"
	"time"
)

// The ends of the link between the guest and the host.
var (
	hostAddress  = netip.MustParsePrefix("10.77.0.1/24")
	guestAddress = netip.MustParsePrefix("10.77.0.2/24")
)

// ErrTimeout is wrapped by the error of a run that outlasted Config.Timeout.
var ErrTimeout = errors.New("timed out")

// Config describes a run. The command inherits this process's environment and
// working folder.
type Config struct {
	Command []string
	Stdin   io.Reader // nil for none
	// Stdout and Stderr take the output of both commands, from two goroutines.
	Stdout, Stderr io.Writer
	// Progress, if set, is told of slow preparations.
	Progress io.Writer

	// Kernel is the path of a vmlinuz-VERSION file. By default it is an
	// installed one, or else Debian's, downloaded into the user's cache.
	Kernel string
	CPUs   int
	Memory int64 // bytes
	KVM    bool
	// Timeout counts from the guest's power-on; 0 is none.
	Timeout time.Duration

	// Shares are folders whose changes in the guest reach the host.
	Shares []string
	// User is a name or a number; empty for root.
	User string
	// Memlock is the command's limit in bytes, even as root; negative for none.
	Memlock int64

	// Host is a shell command to run on the host's end of a private link, at the
	// same time as Command. It needs root.
	Host string
	// Until says which commands must end before the run does.
	Until Side
	// Loss is the share of the link's packets to drop, each way.
	Loss float64
}

// A Side is one of a run's commands, or both.
type Side string

// The sides. The empty Side is Both.
const (
	Both      Side = "both"
	GuestSide Side = "guest"
	HostSide  Side = "host"
)

// A Link is a Soft-RoCE device and the network interface under it.
type Link struct{ Device, Netdev string }

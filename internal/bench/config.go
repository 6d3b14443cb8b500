package bench

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A Workload is what the callers do.
type Workload struct {
	Size    int `json:"size"`
	Callers int `json:"callers"`
	// Borrow and Beside apply to Verbatim's transports.
	Borrow bool   `json:"borrow,omitempty"`
	Beside Beside `json:"beside,omitempty"`
}

// plain is the workload that a peer can run in w's place.
func (w Workload) plain() Workload { return Workload{Size: w.Size, Callers: w.Callers} }

// Config describes one measurement.
type Config struct {
	Transport string
	// Target is the server. If it is empty, one is started as a second process.
	Target string
	Workload
	// Connections is how many the callers are dealt to. 0 counts as 1.
	Connections int
	Duration    time.Duration
	// TLS protects Verbatim's transports and grpc-go.
	TLS bool
	// CPUProfile is the file for this process's profile. Servers that are started add
	// a suffix to it.
	CPUProfile string

	// The rest applies to Verbatim's transports.
	Device, Controller, Recovery string
	// Pollers is that of rpc.Pollers, at both ends.
	Pollers int
	// Loss is the share of the soft device's packets to drop, in each direction.
	Loss float64

	// Replicas, if not 0, makes each call a group call. Target then lists the members,
	// with commas between, and Loss strikes at each of them.
	Replicas int
	Mode     mcast.Mode
	Switch   string
}

// ours reports whether a transport is one of Verbatim's.
func ours(transport string) bool { return onDevice(transport) || transport == "tcp" }

func onDevice(transport string) bool { return transport == "rc" || transport == "ud" }

// maxMessage leaves room for the message around the payload.
func (c Config) maxMessage() int { return max(c.Size+1024, transports.DefaultMaxMessage+1024) }

func transportNames() []string { return append(slices.Sorted(maps.Keys(systems)), ucx) }

// Respell gives the names in c their own spellings, in place of those that were typed.
func (c *Config) Respell() {
	c.Transport = spelling.Name(c.Transport, transportNames()...)
	if scheme, _, _ := strings.Cut(strings.ToLower(c.Target), "://"); ours(c.Transport) && ours(scheme) {
		c.Transport = scheme // it is what will be dialled, and so what the result must name
	}
	c.Beside = spelling.Name(c.Beside, Stream, Download, Sleepers)
	c.Controller = spelling.Name(c.Controller, cc.Names()...)
	c.Recovery = spelling.Name(c.Recovery, recovery.Names()...)
	c.Mode = spelling.Name(c.Mode, mcast.Switched, mcast.Multicast, mcast.FanOut)
}

func (c Config) check() error {
	names := transportNames()
	switch {
	case !slices.Contains(names, c.Transport):
		return fmt.Errorf("unknown transport %q; choose from %s", c.Transport, strings.Join(names, ", "))
	case c.Size < 0 || c.Size > 1<<30:
		return errors.New("--size must be from 0 to 1GiB")
	case c.Callers < 1 || c.Callers > 10000:
		return errors.New("--callers must be from 1 to 10000")
	case c.Connections < 0 || c.Connections > 1000:
		return errors.New("--connections must be from 1 to 1000")
	case c.Duration <= 0:
		return errors.New("--duration must be positive")
	case !(c.Loss >= 0 && c.Loss < 1):
		return errors.New("--loss is a share of the packets, from 0 to below 1: write 1% as 0.01")
	case c.Beside != "" && loads[c.Beside] == nil:
		return fmt.Errorf("--beside must be %s, %s or %s, not %q", Stream, Download, Sleepers, c.Beside)
	case c.TLS && !ours(c.Transport) && c.Transport != baseline:
		return fmt.Errorf("--tls applies to rc, ud, tcp and grpc, not to %s", c.Transport)
	case c.Workload != c.plain() && !ours(c.Transport):
		return fmt.Errorf("--borrow and --beside apply to rc, ud and tcp, not to %s", c.Transport)
	case c.Pollers != 0 && !ours(c.Transport):
		return fmt.Errorf("--pollers applies to rc, ud and tcp, not to %s", c.Transport)
	case c.Connections > c.Callers:
		return fmt.Errorf("--connections is %d, so --callers must be at least that", c.Connections)
	case c.Connections > 1 && (c.Transport == floor || c.Transport == ucx || c.Replicas > 0):
		return errors.New("--connections does not apply to udp, ucx or --replicas")
	case !onDevice(c.Transport) && (c.Loss > 0 || c.Device+c.Controller+c.Recovery != ""):
		return fmt.Errorf("--device, --cc, --recovery and --loss apply to rc and ud, not to %s", c.Transport)
	case c.Transport == ucx && c.Target+c.CPUProfile != "":
		return errors.New("ucx runs its own two programs on this machine, and so takes no TARGET or --cpuprofile")
	}
	return c.checkGroup()
}

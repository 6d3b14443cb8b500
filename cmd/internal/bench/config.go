package bench

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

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
	// Debug has every process keep what the page of rpc/debug shows.
	Debug bool
	// Pollers is that of rpc.Pollers, at both ends.
	Pollers int
	// Loss is the share of the soft device's packets to drop, in each direction.
	Loss float64

	// Replicas, if not 0, makes each call a group call. Target then lists the members,
	// with commas between, and Loss strikes at each of them.
	Replicas int
	Mode     mcast.Mode
	Switch   string
	// Quorum is 0 if a call waits for every replica. Commit is how long each takes to commit.
	Quorum int
	Commit time.Duration
	Fault  Fault
	// ownReplicas says that they were started for this measurement.
	ownReplicas bool
}

// ours reports whether a transport is one of Verbatim's.
func ours(transport string) bool {
	return onDevice(transport) || transport == "shm" || transport == "tcp"
}

func onDevice(transport string) bool {
	return transport == "rc" || transport == "ud" || transport == "auto"
}

// fullRPC reports whether a system has streams, deadlines and TLS.
func fullRPC(transport string) bool { return ours(transport) || transport == baseline }

func isFloor(transport string) bool { return transport == udpFloor || transport == tcpFloor }

// hasCallers reports whether a system makes calls, and is not one loop that stands in for them.
func hasCallers(transport string) bool { return !isFloor(transport) && !isUCX(transport) }

// goroutines is how many make the calls.
func (c Config) goroutines() int {
	if isFloor(c.Transport) || c.Async && ours(c.Transport) {
		return max(c.Connections, 1)
	}
	return c.Callers
}

// maxMessage is at least the default limit, and leaves room for the message around the payload.
func (c Config) maxMessage() int {
	return max(c.payloadSize(), c.ReplySize, 256<<20) + 1024
}

func transportNames() []string { return append(slices.Sorted(maps.Keys(systems)), ucx, ucxShm) }

// Respell gives the names in c their own spellings, in place of those that were typed.
func (c *Config) Respell() {
	c.Transport = spelling.Name(c.Transport, transportNames()...)
	if scheme, _, _ := strings.Cut(strings.ToLower(c.Target), "://"); ours(c.Transport) && ours(scheme) {
		c.Transport = scheme // it is what will be dialled, and so what the result must name
	}
	c.Beside = spelling.Name(c.Beside, Stream, Download, Sleepers)
	c.Remote = spelling.Name(c.Remote, Read, Write)
	c.Controller = spelling.Name(c.Controller, cc.Names()...)
	c.Recovery = spelling.Name(c.Recovery, recovery.Names()...)
	c.Mode = spelling.Name(c.Mode, modes...)
	c.Fault = spelling.Name(c.Fault, Pause, Kill)
}

func (c Config) check() error {
	if names := transportNames(); !slices.Contains(names, c.Transport) {
		return fmt.Errorf("unknown transport %q; choose from %s", c.Transport, strings.Join(names, ", "))
	}
	return cmp.Or(c.Workload.check(), c.checkRanges(), c.checkSystem(), c.checkGroup())
}

func (c Config) checkRanges() error {
	switch {
	case c.Connections < 0 || c.Connections > 1000:
		return errors.New("--connections must be from 1 to 1000")
	case c.Connections > c.Callers:
		return fmt.Errorf("--connections is %d, so --callers must be at least that", c.Connections)
	case c.Duration <= 0:
		return errors.New("--duration must be positive")
	case !(c.Loss >= 0 && c.Loss < 1):
		return errors.New("--loss is a share of the packets, from 0 to below 1: write 1% as 0.01")
	}
	return nil
}

// checkSystem refuses what the system cannot do.
func (c Config) checkSystem() error {
	const fullFlags = "--reply-size, --async, --stream, --protobuf and --deadline"
	switch {
	case c.TLS && !fullRPC(c.Transport):
		return fmt.Errorf("--tls applies to Verbatim's transports and grpc, not to %s", c.Transport)
	case !c.basic() && !fullRPC(c.Transport):
		return fmt.Errorf("%s apply to Verbatim's transports and grpc, not to %s", fullFlags, c.Transport)
	case !c.basic() && c.Replicas > 0:
		return errors.New(fullFlags + " do not apply to --replicas")
	case c.Remote != "" && (c.Replicas > 0 || hasCallers(c.Transport) && !ours(c.Transport)):
		return errors.New("--remote applies to Verbatim's transports, UCX and the floors, and not to --replicas")
	case c.Workload != c.plain() && !ours(c.Transport):
		return fmt.Errorf("--borrow, --beside, --blocks, --heap and --remote write apply to Verbatim's transports, not to %s", c.Transport)
	case c.Debug && !ours(c.Transport):
		return fmt.Errorf("--debug applies to Verbatim's transports, not to %s", c.Transport)
	case c.Pollers != 0 && !ours(c.Transport):
		return fmt.Errorf("--pollers applies to Verbatim's transports, not to %s", c.Transport)
	case (c.Connections > 1 || c.Rate > 0) && !hasCallers(c.Transport):
		return fmt.Errorf("--connections and --rate do not apply to %s", c.Transport)
	case c.Connections > 1 && c.Replicas > 0:
		return errors.New("--connections does not apply to --replicas")
	case !onDevice(c.Transport) && (c.Loss > 0 || c.Device+c.Controller+c.Recovery != ""):
		return fmt.Errorf("--device, --cc, --recovery and --loss apply to rc, ud and auto, not to %s", c.Transport)
	case isUCX(c.Transport) && c.Target+c.CPUProfile != "":
		return errors.New("ucx runs its own two programs on this machine, and so takes no TARGET or --cpuprofile")
	}
	return nil
}

// Package bench measures Verbatim, its peers and the machine's floor with one
// workload: each caller sends a payload, and waits for 64 bytes back.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const (
	replySize = 64
	// Warming up takes a fifth of the duration, and at most maxWarmUp.
	maxWarmUp = 500 * time.Millisecond
	// callLimit ends a run whose peer has stopped answering.
	callLimit = 30 * time.Second
)

// Config describes one measurement.
type Config struct {
	Transport string
	// Target is the server. If it is empty, one is started as a second process.
	Target   string
	Size     int
	Callers  int
	Duration time.Duration
	// TLS protects Verbatim's transports and grpc-go.
	TLS bool

	// The rest applies to Verbatim's transports.
	Borrow                       bool
	Device, Controller, Recovery string
	// Loss is the share of the soft device's packets to drop, in each direction.
	Loss float64

	// Replicas, if not 0, makes each call a group call. Target then lists the members,
	// with commas between, and Loss strikes at each of them.
	Replicas int
	Mode     mcast.Mode
	Switch   string
}

// A Result is what one measurement found.
type Result struct {
	Transport string `json:"transport"`
	Size      int    `json:"size"`
	Callers   int    `json:"callers"`
	TLS       bool   `json:"tls,omitempty"`

	P50Micros      float64 `json:"p50_us"`
	P99Micros      float64 `json:"p99_us"`
	CallsPerSecond float64 `json:"calls_per_s"`
	GbitPerSecond  float64 `json:"gbit_per_s"`
	// AllocsPerCall counts all processes, or the client alone if Target is set.
	AllocsPerCall float64 `json:"allocs_per_call"`
	Errors        int64   `json:"errors"`
	FirstError    string  `json:"first_error,omitempty"`
	// Calls counts those of the warm-up too, for comparison with outside counters.
	Calls int64 `json:"calls"`

	// Connection says what Verbatim chose. Lost counts the client's data packets
	// that Config.Loss dropped, and Resent those that it sent again.
	Connection string `json:"connection,omitempty"`
	Lost       uint64 `json:"lost_packets,omitempty"`
	Resent     uint64 `json:"retransmitted_packets,omitempty"`

	// Mode is that of a group at the end. SenderBytesRatio is the bytes that its
	// sender put on the wire, over those of the payloads.
	Replicas         int        `json:"replicas,omitempty"`
	Mode             mcast.Mode `json:"mode,omitempty"`
	SenderBytesRatio float64    `json:"sender_bytes_ratio,omitempty"`
}

// A system is something to measure.
type system struct {
	// serve listens on address, reports the one that it got, and runs until ctx ends.
	serve func(ctx context.Context, cfg Config, address string, listening func(string)) error
	dial  func(ctx context.Context, cfg Config) (client, error)
}

// A client is one connection.
type client interface {
	// run makes calls for one caller, until r says to stop.
	run(ctx context.Context, payload []byte, r *recorder)
	describe(*Result)
	io.Closer
}

var systems = map[string]system{
	"rc":     {serveVerbatim, dialVerbatim},
	"ud":     {serveVerbatim, dialVerbatim},
	"tcp":    {serveVerbatim, dialVerbatim},
	"grpc":   {serveGRPC, dialGRPC},
	"netrpc": {serveNetRPC, dialNetRPC},
	"udp":    {serveFloor, dialFloor},
}

// reply is what every server answers.
var reply = make([]byte, replySize)

func checkReply(got []byte) error {
	if len(got) != replySize {
		return fmt.Errorf("the reply has %d bytes, not %d", len(got), replySize)
	}
	return nil
}

// ours reports whether the transport is one of Verbatim's.
func (c Config) ours() bool {
	return c.Transport == "rc" || c.Transport == "ud" || c.Transport == "tcp"
}

// maxMessage leaves room for the message around the payload.
func (c Config) maxMessage() int { return max(c.Size+1024, transports.DefaultMaxMessage+1024) }

func (c Config) check() error {
	_, known := systems[c.Transport]
	switch {
	case !known:
		return fmt.Errorf("unknown transport %q; choose from %s", c.Transport, strings.Join(slices.Sorted(maps.Keys(systems)), ", "))
	case c.Size < 0 || c.Size > 1<<30:
		return errors.New("--size must be from 0 to 1GiB")
	case c.Callers < 1 || c.Callers > 10000:
		return errors.New("--callers must be from 1 to 10000")
	case c.Duration <= 0:
		return errors.New("--duration must be positive")
	case !(c.Loss >= 0 && c.Loss < 1):
		return errors.New("--loss is a share of the packets, from 0 to below 1: write 1% as 0.01")
	case c.TLS && !c.ours() && c.Transport != "grpc":
		return fmt.Errorf("--tls applies to rc, ud, tcp and grpc, not to %s", c.Transport)
	case c.Borrow && !c.ours():
		return fmt.Errorf("--borrow applies to rc, ud and tcp, not to %s", c.Transport)
	case c.Transport != "rc" && c.Transport != "ud" && (c.Loss > 0 || c.Device+c.Controller+c.Recovery != ""):
		return fmt.Errorf("--device, --cc, --recovery and --loss apply to rc and ud, not to %s", c.Transport)
	}
	return c.checkGroup()
}

// Run makes one measurement.
func Run(ctx context.Context, cfg Config) (result Result, err error) {
	if err := cfg.check(); err != nil {
		return result, err
	}
	var servers processes
	defer func() { err = errors.Join(err, servers.stop()) }()
	if cfg.Target == "" {
		if servers, err = startServers(&cfg); err != nil {
			return result, err
		}
	}
	dial := systems[cfg.Transport].dial
	if cfg.Replicas > 0 {
		dial = dialGroup
	}
	c, err := dial(ctx, cfg)
	if err != nil {
		return result, err
	}
	closeClient := sync.OnceFunc(func() { _ = c.Close() }) // the figures are in by then
	defer closeClient()
	defer context.AfterFunc(ctx, closeClient)()
	defer time.AfterFunc(cfg.Duration+callLimit, closeClient).Stop()

	payload := make([]byte, cfg.Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // it never fails
	warmUp, _ := measure(c, cfg, payload, min(cfg.Duration/5, maxWarmUp))
	sentBefore := sentBytes(c)
	before := servers.mallocs() + mallocs()
	total, elapsed := measure(c, cfg, payload, cfg.Duration)
	allocated := servers.mallocs() + mallocs() - before
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	if total.calls == 0 {
		return result, fmt.Errorf("no call succeeded: %w", total.firstError)
	}

	rate := float64(total.calls) / elapsed.Seconds()
	result = Result{
		Transport: cfg.Transport, Size: cfg.Size, Callers: cfg.Callers, TLS: cfg.TLS,
		P50Micros: total.quantile(0.5), P99Micros: total.quantile(0.99),
		CallsPerSecond: rate, GbitPerSecond: rate * float64(cfg.Size) * 8 / 1e9,
		AllocsPerCall: float64(allocated) / float64(total.calls), Errors: total.errors, Calls: warmUp.calls + total.calls,
	}
	if cfg.Size > 0 {
		result.SenderBytesRatio = float64(sentBytes(c)-sentBefore) / float64(total.calls) / float64(cfg.Size)
	}
	if total.firstError != nil {
		result.FirstError = total.firstError.Error()
	}
	c.describe(&result)
	return result, nil
}

// measure runs the callers. They have no deadline, which would cost each system
// something different; closing the client is what interrupts them.
func measure(c client, cfg Config, payload []byte, d time.Duration) (*recorder, time.Duration) {
	recorders := make([]recorder, cfg.Callers)
	if cfg.Transport == "udp" {
		recorders = recorders[:1] // the floor is one loop that stands in for all callers
	}
	var stop atomic.Bool
	var callers sync.WaitGroup
	start := time.Now()
	defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	for i := range recorders {
		recorders[i].stop = &stop
		callers.Go(func() { c.run(context.Background(), payload, &recorders[i]) })
	}
	callers.Wait()
	elapsed := time.Since(start)
	for i := 1; i < len(recorders); i++ {
		recorders[0].merge(&recorders[i])
	}
	return &recorders[0], elapsed
}

func sentBytes(c client) uint64 {
	if group, ok := c.(*groupClient); ok {
		return group.sentBytes()
	}
	return 0
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

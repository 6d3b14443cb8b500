// Package bench measures Verbatim, its peers and the machine's floor with one
// workload: each caller sends a payload, and waits for 64 bytes back.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	replySize = 64
	// Warming up takes a fifth of the duration, and at most maxWarmUp.
	maxWarmUp = 500 * time.Millisecond
	// callLimit ends a run whose peer has stopped answering.
	callLimit = 30 * time.Second

	// baseline is what a comparison's ratios are taken against.
	baseline = "grpc"
	netRPC   = "netrpc"
	floor    = "udp"
)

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
	// describe adds what the connection knows.
	describe(*Result)
	io.Closer
}

var systems = map[string]system{
	"rc":     {serveVerbatim, dialVerbatim},
	"ud":     {serveVerbatim, dialVerbatim},
	"tcp":    {serveVerbatim, dialVerbatim},
	baseline: {serveGRPC, dialGRPC},
	netRPC:   {serveNetRPC, dialNetRPC},
	floor:    {serveFloor, dialFloor},
}

// reply is what every server answers.
var reply = make([]byte, replySize)

func checkReply(got []byte) error {
	if len(got) != replySize {
		return fmt.Errorf("the reply has %d bytes, not %d", len(got), replySize)
	}
	return nil
}

// Run makes one measurement.
func Run(ctx context.Context, cfg Config) (result Result, err error) {
	if err := cfg.check(); err != nil {
		return result, err
	}
	if cfg.Transport == ucx {
		return runUCX(ctx, cfg)
	}
	var servers processes
	defer func() { err = errors.Join(err, servers.stop()) }()
	if cfg.Target == "" {
		if servers, err = startServers(&cfg); err != nil {
			return result, err
		}
	}
	clients, err := dialAll(ctx, cfg)
	closeClients := sync.OnceFunc(func() {
		for _, c := range clients {
			_ = c.Close() // the figures are in by then
		}
	})
	defer closeClients()
	if err != nil {
		return result, err
	}
	defer context.AfterFunc(ctx, closeClients)()
	defer time.AfterFunc(cfg.Duration+callLimit, closeClients).Stop()

	err = profile(cfg.CPUProfile, func() (err error) {
		result, err = measure(clients, cfg, servers)
		return err
	})
	return result, cmp.Or(context.Cause(ctx), err)
}

// dialAll returns those that it made even after an error.
func dialAll(ctx context.Context, cfg Config) (clients []client, err error) {
	dial := systems[cfg.Transport].dial
	if cfg.Replicas > 0 {
		dial = dialGroup
	}
	for range max(cfg.Connections, 1) {
		c, err := dial(ctx, cfg)
		if err != nil {
			return clients, err
		}
		clients = append(clients, c)
	}
	return clients, nil
}

func measure(clients []client, cfg Config, servers processes) (Result, error) {
	payload := make([]byte, cfg.Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // it never fails
	beside := startLoad(clients[0], cfg.Beside)
	warmUp := runCallers(clients, cfg, payload, beside, min(cfg.Duration/5, maxWarmUp))
	sentBefore := sentBytes(clients[0])
	before := servers.mallocs() + mallocs()
	total := runCallers(clients, cfg, payload, beside, cfg.Duration)
	allocated := servers.mallocs() + mallocs() - before
	if err := beside.stop(); err != nil {
		return Result{}, fmt.Errorf("--beside %s: %w", cfg.Beside, err)
	}
	if total.calls == 0 {
		return Result{}, fmt.Errorf("no call succeeded: %w", total.firstError)
	}

	perSecond := float64(total.calls) / total.elapsed.Seconds()
	result := Result{
		Transport: cfg.Transport, Workload: cfg.Workload, Connections: cfg.Connections, Pollers: cfg.Pollers, TLS: cfg.TLS,
		latencies: total.recorder,
		P50Micros: total.quantile(0.5), P99Micros: total.quantile(0.99), MaxMicros: total.quantile(1),
		CallsPerSecond: perSecond, GbitPerSecond: gbits(perSecond * float64(cfg.Size)),
		StreamGbitPerSecond: gbits(total.beside.rateSince(warmUp.beside)),
		AllocsPerCall:       float64(allocated) / float64(total.calls),
		Errors:              warmUp.errors + total.errors, Calls: warmUp.calls + total.calls,
	}
	if cfg.Size > 0 {
		result.SenderBytesRatio = float64(sentBytes(clients[0])-sentBefore) / float64(total.calls) / float64(cfg.Size)
	}
	if err := cmp.Or(warmUp.firstError, total.firstError); err != nil {
		result.FirstError = err.Error()
	}
	for _, c := range clients {
		c.describe(&result)
	}
	return result, nil
}

// A phase is the warm-up, or what follows it.
type phase struct {
	*recorder
	elapsed time.Duration
	// beside is how far the load had come at its end.
	beside progress
}

// runCallers runs them for d, and then until the load's next step. They have no
// deadline, which would cost each system something different; closing the clients is
// what interrupts them.
func runCallers(clients []client, cfg Config, payload []byte, beside *load, d time.Duration) phase {
	recorders := make([]recorder, cfg.Callers)
	if cfg.Transport == floor {
		recorders = recorders[:1] // it is one loop that stands in for all callers
	}
	var stop atomic.Bool
	var callers sync.WaitGroup
	reached, start := make(chan progress, 1), time.Now()
	timer := time.AfterFunc(d, func() {
		reached <- beside.next()
		stop.Store(true)
	})
	for i := range recorders {
		recorders[i].stop = &stop
		callers.Go(func() { clients[i%len(clients)].run(context.Background(), payload, &recorders[i]) })
	}
	callers.Wait()
	p := phase{recorder: &recorders[0], elapsed: time.Since(start)}
	if !timer.Stop() {
		p.beside = <-reached
	}
	for i := 1; i < len(recorders); i++ {
		p.merge(&recorders[i])
	}
	return p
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

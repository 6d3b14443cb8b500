// Package bench measures Verbatim, its peers and the machine's floor with the same
// workloads: calls that each send a payload and get one back, or streams from the server.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spin"
)

const (
	// DefaultReplySize is all that a group, net/rpc and the floors answer.
	DefaultReplySize = 64
	// Warming up takes a fifth of the duration, and at most maxWarmUp.
	maxWarmUp = 500 * time.Millisecond
	// callLimit ends a run whose peer has stopped answering.
	callLimit = 30 * time.Second

	// baseline is what a comparison's ratios are taken against.
	baseline = "grpc"
	netRPC   = "netrpc"
	udpFloor = "udp"
	tcpFloor = "socket"
)

// A system is something to measure.
type system struct {
	// serve listens on address, reports the one that it got, and runs until ctx ends.
	serve func(ctx context.Context, cfg Config, address string, listening func(string)) error
	dial  func(ctx context.Context, cfg Config) (client, error)
}

// A client is one connection.
type client interface {
	// run makes calls for one caller, or for all if they share a goroutine, until r says to stop.
	run(ctx context.Context, payload []byte, r *recorder)
	// describe adds what the connection knows.
	describe(*Result)
	io.Closer
}

var systems = map[string]system{
	"auto":   {serveVerbatim, dialVerbatim},
	"shm":    {serveVerbatim, dialVerbatim},
	"rc":     {serveVerbatim, dialVerbatim},
	"ud":     {serveVerbatim, dialVerbatim},
	"tcp":    {serveVerbatim, dialVerbatim},
	baseline: {serveGRPC, dialGRPC},
	netRPC:   {serveNetRPC, dialNetRPC},
	udpFloor: {serveFloor, dialFloor},
	tcpFloor: {serveSocket, dialSocket},
}

// Run makes one measurement.
func Run(ctx context.Context, cfg Config) (result Result, err error) {
	if err := cfg.check(); err != nil {
		return result, err
	}
	if isUCX(cfg.Transport) {
		return runUCX(ctx, cfg)
	}
	cfg.prepare()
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
	defer func() {
		closeClients()
		for _, c := range clients {
			if own, ok := c.(*verbatimClient); ok && own.blocks != nil {
				err = errors.Join(err, own.blocks.close(err == nil && result.Errors == 0))
			}
		}
	}()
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
	if cfg.Mode == Plain {
		dial = dialPlain
	} else if cfg.Replicas > 0 {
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
	before := servers.usage()
	endFault := servers.inject(cfg)
	total := runCallers(clients, cfg, payload, beside, cfg.Duration)
	endFault()
	after := servers.usage()
	if err := beside.stop(); err != nil {
		return Result{}, fmt.Errorf("--beside %s: %w", cfg.Beside, err)
	}
	if total.calls == 0 {
		return Result{}, fmt.Errorf("no call succeeded: %w", total.firstError)
	}

	perSecond := float64(total.calls) / total.elapsed.Seconds()
	result := Result{
		Transport: cfg.Transport, Workload: cfg.Workload, Connections: cfg.Connections, Pollers: cfg.Pollers, TLS: cfg.TLS,
		OneWay:         cfg.Stream,
		CallsPerSecond: perSecond, GbitPerSecond: gbits(perSecond * float64(cfg.payloadSize())),
		StreamGbitPerSecond: gbits(total.beside.rateSince(warmUp.beside)),
		AllocsPerCall:       float64(after.mallocs-before.mallocs) / float64(total.calls),
		CPUMicrosPerCall:    microsEach(after.cpu-before.cpu, total.calls),
		Errors:              warmUp.errors + total.errors, Calls: warmUp.calls + total.calls,
	}
	if !result.OneWay {
		result.latencies = total.recorder
		result.P50Micros, result.P99Micros, result.MaxMicros = total.quantile(0.5), total.quantile(0.99), total.quantile(1)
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

// runCallers runs them for d, and then until the load's next step. A deadline costs each
// system something different, so they have one only if the workload says so; closing
// the clients is what interrupts them.
func runCallers(clients []client, cfg Config, payload []byte, beside *load, d time.Duration) phase {
	recorders := make([]recorder, cfg.goroutines())
	var stop atomic.Bool
	var callers sync.WaitGroup
	reached, start := make(chan progress, 1), spin.Now()
	timer := time.AfterFunc(d, func() {
		reached <- beside.next()
		stop.Store(true)
	})
	for i := range recorders {
		recorders[i].caller, recorders[i].stop = i, &stop
		recorders[i].callers = (cfg.Callers + len(recorders) - 1 - i) / len(recorders)
		if cfg.Rate > 0 {
			recorders[i].schedule = &schedule{start: start, length: d, rate: cfg.Rate, callers: len(recorders)}
		}
		callers.Go(func() { clients[i%len(clients)].run(context.Background(), payload, &recorders[i]) })
	}
	callers.Wait()
	p := phase{recorder: &recorders[0]}
	if cfg.Rate > 0 || !timer.Stop() { // a schedule's last call is made before its time is up
		p.beside = <-reached
	}
	p.elapsed = spin.Now() - start
	for i := 1; i < len(recorders); i++ {
		p.merge(&recorders[i])
	}
	return p
}

func sentBytes(c client) uint64 {
	if replicated, ok := c.(interface{ sentBytes() uint64 }); ok {
		return replicated.sentBytes()
	}
	return 0
}

package bench

import (
	"context"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// One server, which is told of no workload, answers them all.
func TestEveryWorkloadRuns(t *testing.T) {
	for _, transport := range testutil.Transports("shm", "tcp", baseline) {
		cfg := Config{Transport: transport, Workload: latency, Duration: 10 * time.Millisecond}
		cfg.Target = serve(t, cfg)
		for _, w := range []Workload{
			medium.reversed(), deadlines, async, async.borrowed(), paced, messages, messages.borrowed(),
			calls(0, 1).reversed(), protobufMessages(5 << 20),
			medium.with(func(w *Workload) { w.Stream = true }),
			medium.reversed().with(func(w *Workload) { w.Protobuf, w.Deadline = true, true }),
		} {
			cfg.Workload = w
			if cfg.check() != nil && w.Borrow && transport == baseline {
				continue
			}
			r, err := Run(t.Context(), cfg)
			if err != nil || r.Errors != 0 || r.Workload != w || r.CallsPerSecond <= 0 || r.CPUMicrosPerCall <= 0 || (r.P50Micros > 0) == w.Stream {
				t.Errorf("%s, %s: %+v, %v", transport, w.Describe(), r, err)
			}
			if want := r.CallsPerSecond * float64(max(w.Size, w.ReplySize)) * 8e-9; math.Abs(r.GbitPerSecond-want) > 1e-9 {
				t.Errorf("%s, %s: %v Gb/s, want %v", transport, w.Describe(), r.GbitPerSecond, want)
			}
		}
	}
}

// A barrier answers once enough calls are in flight, and only those with a deadline.
type barrier struct {
	missing atomic.Int32
	full    chan struct{}
}

func (b *barrier) Call(ctx context.Context, _ echo.PayloadView) (*echo.Payload, error) {
	if _, ok := ctx.Deadline(); !ok {
		return &echo.Payload{}, nil
	}
	if b.missing.Add(-1) == 0 {
		close(b.full)
	}
	select {
	case <-b.full:
		return &echo.Payload{Data: reply}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestAsyncKeepsEveryCallInFlightWithItsDeadline(t *testing.T) {
	cfg := Config{Transport: "tcp", Workload: async, Connections: 3, Duration: time.Millisecond}
	cfg.Deadline = true
	service := &barrier{full: make(chan struct{})}
	service.missing.Store(int32(cfg.Callers))
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer()
	echo.RegisterBenchServer(server, service)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(l) })
	defer serving.Wait()
	defer server.Close()
	cfg.Target = l.Addr().String()
	if r, err := Run(t.Context(), cfg); err != nil || r.Errors != 0 || cfg.goroutines() != 3 {
		t.Errorf("%+v, %v, from %d goroutines", r, err, cfg.goroutines())
	}
}

// A stalling client's calls take 100 µs, but for the tenth.
type stalling struct {
	client
	stall time.Duration
	calls atomic.Int32
}

func (c *stalling) run(_ context.Context, _ []byte, r *recorder) {
	r.loop(func() error {
		if c.calls.Add(1) == 10 {
			time.Sleep(c.stall)
		}
		time.Sleep(100 * time.Microsecond)
		return nil
	})
}

func TestAnOpenLoopKeepsItsRateAndCountsTheBacklog(t *testing.T) {
	for callers, stall := range map[int]time.Duration{1: 100 * time.Millisecond, 7: 0} {
		synctest.Test(t, func(t *testing.T) {
			cfg := Config{Transport: "tcp", Workload: paced}
			cfg.Callers = callers
			p := runCallers([]client{&stalling{stall: stall}}, cfg, nil, nil, time.Second)
			if p.calls != 1000 || p.elapsed != time.Second {
				t.Errorf("%d callers made %d calls in %v", callers, p.calls, p.elapsed)
			}
			// The ten calls after a stall each wait 0.9 ms less than the one before.
			wantP99 := max(100, float64(stall.Microseconds())+100-10*900)
			if p50, p99 := p.quantile(0.5), p.quantile(0.99); math.Abs(p50-100) > 2 || math.Abs(p99-wantP99) > wantP99/50 {
				t.Errorf("with %d callers, p50 is %v µs and p99 %v, want 100 and %v", callers, p50, p99, wantP99)
			}
		})
	}
}

func TestAReplyOverTheLimitIsRefused(t *testing.T) {
	if _, err := (&replies{limit: 100}).ofSize(101); err == nil || !strings.Contains(err.Error(), "--reply-size") {
		t.Error(err)
	}
}

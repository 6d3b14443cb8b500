package bench

import (
	"bufio"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestMain(m *testing.M) {
	HeapSize = 1 << 20
	m.Run()
}

func TestQuantilesAreWithinABucketOfExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var halves [2]recorder
	var all []time.Duration
	for i := range 10001 {
		d := time.Duration(math.Exp(random.Float64() * 22)) // 1 ns to 3 s
		halves[i%2].add(d, nil)
		all = append(all, d)
	}
	halves[0].merge(&halves[1])
	slices.Sort(all)
	for _, q := range []float64{0.3, 0.5, 0.99, 1} {
		want := float64(all[int(q*10000)]) / 1e3
		if got := halves[0].quantile(q); math.Abs(got-want) > want/64 {
			t.Errorf("quantile %v is %v µs, want %v", q, got, want)
		}
	}
}

// serve runs a server in this process, and returns its address.
func serve(t *testing.T, cfg Config) string {
	ctx, cancel := context.WithCancel(t.Context())
	banners, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- Serve(ctx, cfg, "127.0.0.1:0", nil, out)
		out.Close()
	}()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	line, err := bufio.NewReader(banners).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(strings.TrimPrefix(line, banner))
}

func TestEverySystemAnswers(t *testing.T) {
	for name := range systems {
		for _, size := range []int{0, 70000} {
			t.Run(name+"/"+formatSize(size), func(t *testing.T) {
				cfg := Config{Transport: name, Workload: calls(size, 3), Duration: 20 * time.Millisecond}
				cfg.Target = serve(t, cfg)
				r, err := Run(t.Context(), cfg)
				if err != nil || r.Errors != 0 || (r.Transport == name) == (name == "auto") || r.P50Micros <= 0 || r.P99Micros < r.P50Micros {
					t.Fatalf("%+v, %v", r, err)
				}
				if want := r.CallsPerSecond * float64(size) * 8e-9; r.CallsPerSecond <= 0 || math.Abs(r.GbitPerSecond-want) > 1e-9 {
					t.Errorf("%v Gb/s at %v calls/s", r.GbitPerSecond, r.CallsPerSecond)
				}
			})
		}
	}
}

func TestTLS(t *testing.T) {
	for _, name := range []string{"rc", "grpc"} {
		cfg := Config{Transport: name, Workload: calls(70000, 2), Duration: 20 * time.Millisecond, TLS: true}
		cfg.Target = serve(t, cfg)
		r, err := Run(t.Context(), cfg)
		if err != nil || r.Errors != 0 || !r.TLS || ours(name) && !strings.Contains(r.Connection, "sealed") {
			t.Errorf("%+v, %v", r, err)
		}
		cfg.TLS = false
		if r, err := Run(t.Context(), cfg); err == nil {
			t.Errorf("a client without TLS got %+v", r)
		}
	}
}

func TestLossIsInjectedAndRepaired(t *testing.T) {
	cfg := Config{Transport: "ud", Workload: calls(1<<20, 2), Duration: 20 * time.Millisecond, Loss: 0.05, Controller: "none", Recovery: "dcp"}
	cfg.Target = serve(t, cfg)
	r, err := Run(t.Context(), cfg)
	if err != nil || r.Errors != 0 || r.Lost == 0 || r.Resent == 0 || !strings.Contains(r.Connection, "cc none, recovery dcp") {
		t.Fatalf("%+v, %v", r, err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"choose from auto":        func(c *Config) { c.Transport = "quic" },
		"--size":                  func(c *Config) { c.Size = -1 },
		"--callers":               func(c *Config) { c.Callers = 0 },
		"--duration":              func(c *Config) { c.Duration = 0 },
		"1% as 0.01":              func(c *Config) { c.Loss = 1 },
		"--reply-size must":       func(c *Config) { c.ReplySize = -1 },
		"--rate must":             func(c *Config) { c.Rate = -1 },
		"not to --stream":         func(c *Config) { c.Stream, c.Rate = true, 1 },
		"takes no --reply-size":   func(c *Config) { c.Stream, c.ReplySize = true, 1 },
		"takes no --async":        func(c *Config) { c.Async, c.Protobuf = true, true },
		"takes no --rate":         func(c *Config) { c.Async, c.Rate = true, 1 },
		"not to netrpc":           func(c *Config) { c.Transport, c.Deadline = "netrpc", true },
		"not apply to socket":     func(c *Config) { c.Transport, c.Rate = "socket", 1 },
		"not apply to --replicas": func(c *Config) { c.Replicas, c.Stream = 2, true },
		"--borrow":                func(c *Config) { c.Transport, c.Borrow = "grpc", true },
		"--tls":                   func(c *Config) { c.Transport, c.TLS = "udp", true },
		"at least that":           func(c *Config) { c.Connections = 2 },
		"--pollers applies":       func(c *Config) { c.Transport, c.Pollers = "grpc", 2 },
		"or sleepers":             func(c *Config) { c.Beside = "noise" },
		"takes no --replicas":     func(c *Config) { c.Beside, c.Replicas = Stream, 2 },
		"takes no TARGET":         func(c *Config) { c.Transport, c.Target = "ucx", "127.0.0.1:1" },
		"not to tcp":              func(c *Config) { c.Transport, c.Controller = "tcp", "swift" },
	} {
		cfg := Config{Transport: "rc", Workload: latency, Duration: time.Second}
		change(&cfg)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}

// A tally is a connection that counts its callers.
type tally struct {
	client
	callers atomic.Int32
}

func (c *tally) run(context.Context, []byte, *recorder) { c.callers.Add(1) }

func TestCallersAreDealtToConnections(t *testing.T) {
	var first, second tally
	runCallers([]client{&first, &second}, Config{Workload: Workload{Callers: 5}}, nil, nil, time.Hour)
	if a, b := first.callers.Load(), second.callers.Load(); a != 3 || b != 2 {
		t.Errorf("they got %d and %d callers", a, b)
	}
}

func TestLoadsRunBesideTheCalls(t *testing.T) {
	cfg := Config{Transport: "tcp", Workload: latency.borrowed(), Duration: time.Millisecond}
	cfg.Target = serve(t, cfg)
	for _, cfg.Transport = range testutil.Transports("tcp", "shm") {
		for cfg.Beside = range loads {
			r, err := Run(t.Context(), cfg)
			if err != nil || r.Errors != 0 || r.Beside != cfg.Beside || (r.StreamGbitPerSecond > 0) != (cfg.Beside != Sleepers) {
				t.Errorf("%+v, %v", r, err)
			}
		}
	}
}

// BenchmarkLoop is what measuring adds to each call.
func BenchmarkLoop(b *testing.B) {
	r := recorder{stop: new(atomic.Bool)}
	r.loop(func() error {
		if r.calls == int64(b.N) {
			r.stop.Store(true)
		}
		return checkReply(reply)
	})
}

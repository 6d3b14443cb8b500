//go:build unix

package loadtest

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	kib, mib = 1 << 10, 1 << 20
	// patience bounds every wait. Only a failing test takes that long.
	patience = time.Minute
	// childVariable makes the test binary a server, with the settings that it holds.
	childVariable = "VERBATIM_TEST_SERVER"
)

var allTransports = []string{"rc", "ud", "tcp"}

type note = testsvc.Note

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// settings are a server's options. Zero leaves the default.
type settings struct {
	MaxMemory     int64
	MaxHandshakes int
	TLS, Borrow   bool
}

type greeting struct {
	Address     string
	Certificate []byte
}

// A report is a server's state just after a collection.
type report struct {
	// Memory is the live heap, which includes the pool, and the stacks.
	Memory, Pool int
	// CPU is the time used before the collection, and CPUAfter that with it.
	CPU, CPUAfter time.Duration
	Evictions     int64
}

func (r report) cpuSince(earlier report) time.Duration { return r.CPU - earlier.CPUAfter }

func TestMain(m *testing.M) {
	if text := os.Getenv(childVariable); text != "" {
		var s settings
		must(0, json.Unmarshal([]byte(text), &s))
		runServer(s)
		return
	}
	m.Run()
}

// runServer reports for each byte of its input, and so ends with its parent.
func runServer(s settings) {
	var warnings lineCounter
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	hello, opts := greeting{Address: listener.Addr().String()}, []rpc.ServerOption{rpc.Logger(slog.New(slog.NewTextHandler(&warnings, nil)))}
	if s.MaxMemory > 0 {
		opts = append(opts, rpc.MaxMemory(s.MaxMemory))
	}
	if s.MaxHandshakes > 0 {
		opts = append(opts, rpc.MaxHandshakes(s.MaxHandshakes))
	}
	if s.Borrow {
		opts = append(opts, rpc.BorrowRequests())
	}
	if s.TLS {
		certificate := certs.New().Issue("127.0.0.1")
		hello.Certificate, opts = certificate.Leaf.Raw, append(opts, rpc.TLS(&tls.Config{Certificates: []tls.Certificate{certificate}}))
	}
	srv := rpc.NewServer(opts...)
	testsvc.RegisterNotesServer(srv, service{})
	go func() { panic(srv.Serve(listener)) }()

	out := json.NewEncoder(os.Stdout)
	must(0, out.Encode(hello))
	for b := make([]byte, 1); ; {
		if _, err := os.Stdin.Read(b); err != nil {
			return
		}
		r := report{CPU: cpuTime(), Evictions: warnings.Load()}
		r.Memory, r.Pool = liveMemory(), int(mem.Held())
		r.CPUAfter = cpuTime()
		must(0, out.Encode(r))
	}
}

type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

// liveMemory collects twice, which empties the pools. A collection counts as live whatever
// is allocated meanwhile, so one with much of that is repeated.
func liveMemory() int {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	runtime.GC()
	metrics.Read(samples)
	for range 10 {
		allocated := samples[2].Value.Uint64()
		runtime.GC()
		metrics.Read(samples)
		if samples[2].Value.Uint64()-allocated < mib {
			break
		}
	}
	return int(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// service answers with as many new bytes as a request's id says, or else echoes.
type service struct {
	testsvc.UnimplementedNotesServer
}

func (service) Unary(_ context.Context, req testsvc.NoteView) (*note, error) {
	if req.Id() == 0 {
		return &note{Data: req.Data()}, nil
	}
	return &note{Data: make([]byte, req.Id())}, nil
}

// Download sends from shared memory, since what a handler holds while Send waits is its own.
func (service) Download(_ context.Context, req testsvc.NoteView, out *rpc.Sender[*note]) error {
	for {
		if err := out.Send(&note{Data: blob[:req.Id()]}); err != nil {
			return err
		}
	}
}

var blob [mib]byte

// A server is a child process.
type server struct {
	address string
	tls     *tls.Config
	report  func() report
	kill    func()
	// evicted says that a report has shown an eviction.
	evicted atomic.Bool
}

func startServer(t testing.TB, s settings) *server {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), childVariable+"="+string(must(json.Marshal(s))))
	cmd.Stderr = os.Stderr
	in, out := must(cmd.StdinPipe()), json.NewDecoder(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	srv := &server{kill: sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })}
	t.Cleanup(srv.kill)
	var hello greeting
	must(0, out.Decode(&hello))
	srv.address = hello.Address
	if s.TLS {
		srv.tls = &tls.Config{RootCAs: x509.NewCertPool()}
		srv.tls.RootCAs.AddCert(must(x509.ParseCertificate(hello.Certificate)))
	}
	srv.report = func() (r report) {
		must(in.Write([]byte{0}))
		must(0, out.Decode(&r))
		srv.evicted.Store(r.Evictions > 0)
		return r
	}
	return srv
}

func (s *server) dial(ctx context.Context, transport string, opts ...rpc.DialOption) (*rpc.Conn, error) {
	if len(opts) == 0 {
		opts = append(opts, newMisfit(transport, nil, nil))
	}
	if s.tls != nil {
		opts = append(opts, rpc.TLS(s.tls))
	}
	if transport != "tcp" {
		opts = append(opts, rpc.Device("soft"))
	}
	return rpc.Dial(ctx, transport+"://"+s.address, opts...)
}

func (s *server) connect(ctx context.Context, t testing.TB, transport string, opts ...rpc.DialOption) *rpc.Conn {
	conn := must(s.dial(ctx, transport, opts...))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// filler is what requests are cut from.
var filler = sync.OnceValue(func() []byte { return bytes.Repeat([]byte("0123456"), 9*mib) })

func echo(ctx context.Context, t testing.TB, conn *rpc.Conn, size int) {
	if err := tryEcho(ctx, conn, size); err != nil {
		t.Error(err)
	}
}

func tryEcho(ctx context.Context, conn *rpc.Conn, size int) error {
	data := filler()[:size]
	if reply, err := testsvc.NewNotesClient(conn).Unary(ctx, &note{Data: data}); err != nil {
		return fmt.Errorf("a call of %d bytes: %w", size, err)
	} else if !bytes.Equal(reply.Data(), data) {
		return fmt.Errorf("a call of %d bytes got a wrong reply", size)
	}
	return nil
}

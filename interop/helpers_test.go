package interop_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// The tests' stock stubs are what flatc makes of the schema of package testsvc.
//go:generate flatc --go --grpc -o testdata ../test/testsvc/testsvc.fbs
//go:generate gofmt -w testdata

// patience bounds every wait. Only a failing test takes that long.
const patience = 60 * time.Second

var quiet = rpc.Logger(slog.New(slog.DiscardHandler))

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var transportNames = []string{"rc", "ud", "tcp"}

func overTransports(t *testing.T, f func(t *testing.T, transport string)) {
	for _, name := range transportNames {
		t.Run(name, func(t *testing.T) { f(t, name) })
	}
}

func target(transport string, addr net.Addr) string {
	if transport == "tcp" {
		return "tcp://" + addr.String()
	}
	return transport + "://" + addr.String() + "?device=soft"
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// must is for steps that a test is not about. The panic's trace names the step.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func await[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("waited in vain")
	}
	return v
}

// each reads a stream to its end.
func each[T any](recv func() (T, error), f func(T) error) error {
	for {
		v, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := f(v); err != nil {
			return err
		}
	}
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

// overHTTP2 serves s until the test ends, and returns a stock connection to it.
func overHTTP2(t testing.TB, s *grpc.Server, opts ...grpc.DialOption) *grpc.ClientConn {
	l := listen()
	go s.Serve(l) //nolint:errcheck // calls fail if it does
	t.Cleanup(s.Stop)
	return dialHTTP2(t, l.Addr(), opts...)
}

func dialHTTP2(t testing.TB, addr net.Addr, opts ...grpc.DialOption) *grpc.ClientConn {
	opts = append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()}, opts...)
	cc := must(grpc.NewClient("passthrough:///"+addr.String(), opts...))
	t.Cleanup(func() { _ = cc.Close() })
	return cc
}

// A journal records what happened, in order.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) add(entry string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// want checks the entries since it was last called.
func (j *journal) want(t *testing.T, want string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if got := strings.Join(j.entries, ", "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	j.entries = nil
}

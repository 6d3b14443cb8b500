package builders

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench"
	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

var (
	callers = flag.Int("callers", 1, "calls in progress at once")
	device  = flag.String("device", "", "soft, or an RDMA device (default: the best that works)")
	serve   = flag.Bool("serve", false, "be the server that the benchmark starts")
)

var sizes = []int{1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 8 << 20}

func TestMain(m *testing.M) {
	flag.Parse()
	if !*serve {
		os.Exit(m.Run())
	}
	cfg := bench.Config{Transport: "rc", Workload: bench.Workload{Size: sizes[len(sizes)-1], Callers: 1, Borrow: true}, Duration: 1, Device: *device}
	if err := bench.Serve(context.Background(), cfg, "127.0.0.1:0", os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// startServer runs this program again as a server, and returns its address.
func startServer(b *testing.B) (address string) {
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	cmd := exec.Command(self, "-serve", "-device="+*device)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := errors.Join(in.Close(), cmd.Wait()); err != nil {
			b.Error(err)
		}
	})
	if _, err := fmt.Fscanf(bufio.NewReader(out), "serving on %s\n", &address); err != nil {
		b.Fatal(err)
	}
	return address
}

// A builder makes one caller's request, anew for each call.
type builder func(payload []byte) (echo.PayloadOrView, error)

var builders = []struct {
	name string
	make func() builder
}{
	{"by-reference", func() builder {
		var req echo.Payload
		return func(payload []byte) (echo.PayloadOrView, error) {
			req.Data = payload
			return &req, nil
		}
	}},
	{"upstream-reused", func() builder {
		b, view := flatbuffers.NewBuilder(0), new(echo.PayloadView)
		return func(payload []byte) (echo.PayloadOrView, error) {
			b.Reset()
			return view, buildUpstream(b, payload, view)
		}
	}},
	{"upstream-fresh", func() builder {
		view := new(echo.PayloadView)
		return func(payload []byte) (echo.PayloadOrView, error) {
			// With room from the start, so that it never has to grow.
			return view, buildUpstream(flatbuffers.NewBuilder(len(payload)+64), payload, view)
		}
	}},
}

// buildUpstream does what flatc's Go code would. The view is sent from the
// builder's own buffer, so that its one copy is the only difference.
func buildUpstream(b *flatbuffers.Builder, payload []byte, view *echo.PayloadView) (err error) {
	data := b.CreateByteVector(payload)
	b.StartObject(1)
	b.PrependUOffsetTSlot(0, data, 0)
	b.Finish(b.EndObject())
	*view, err = echo.VerifyPayload(b.FinishedBytes())
	return err
}

func randomPayload(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // it never fails
	return payload
}

func TestBuildersMakeTheSameRequest(t *testing.T) {
	payload := randomPayload(sizes[0])
	for _, b := range builders {
		req, err := b.make()(payload)
		if err != nil {
			t.Fatal(err)
		}
		buf, _ := serde.Marshal(req)
		if got, err := echo.VerifyPayload(buf); err != nil || !bytes.Equal(got.Data(), payload) {
			t.Errorf("%s made %v: %v", b.name, got, err)
		}
	}
}

// BenchmarkCall sends a payload to a second process and waits for 64 bytes back.
// Both ends borrow. Each caller sends one payload again and again, so a small one
// is copied from the cache, which favors upstream's builder.
func BenchmarkCall(b *testing.B) {
	address := startServer(b)
	for _, transport := range []string{"rc", "ud"} {
		conn, err := rpc.Dial(b.Context(), transport+"://"+address, rpc.Device(*device))
		if err != nil {
			b.Fatal(err)
		}
		for _, size := range sizes {
			for _, builder := range builders {
				b.Run(fmt.Sprintf("transport=%s/bytes=%d/builder=%s", transport, size, builder.name), func(b *testing.B) {
					measure(b, echo.NewBenchClient(conn), size, builder.make)
				})
			}
		}
		if err := conn.Close(); err != nil {
			b.Fatal(err)
		}
	}
}

func measure(b *testing.B, client *echo.BenchClient, size int, newBuilder func() builder) {
	var left atomic.Int64
	var warm, done sync.WaitGroup
	start := make(chan struct{})
	left.Store(int64(b.N))
	warm.Add(*callers)
	for range *callers {
		done.Go(func() {
			var lease rpc.Lease
			defer lease.Release()
			build, payload, opts := newBuilder(), randomPayload(size), []rpc.CallOption{rpc.Borrow(&lease)}
			call := func() error {
				req, err := build(payload)
				if err == nil {
					_, err = client.Call(context.Background(), req, opts...)
				}
				return err
			}
			err := call() // this grows a builder that is reused
			warm.Done()
			for <-start; err == nil && left.Add(-1) >= 0; {
				err = call()
			}
			if err != nil {
				b.Error(err)
			}
		})
	}
	warm.Wait()
	b.SetBytes(int64(size))
	b.ReportAllocs()
	b.ResetTimer()
	close(start)
	done.Wait()
}

package wiretest

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// stripes returns bytes that are short in a recording, and still show their order.
func stripes(size, width int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(0x81 + i/width)
	}
	return b
}

func want(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.200v, want %.200v", got, want)
	}
}

// A scenario is what a client does, and checks, on one connection. It takes turns with
// the server, so that their messages always come in the same order.
type scenario func(t *testing.T, target string)

func calling(f func(*testing.T, *testsvc.NotesClient, *rpc.Conn)) scenario {
	return func(t *testing.T, target string) {
		conn := must(rpc.Dial(t.Context(), target))
		defer conn.Close()
		f(t, testsvc.NewNotesClient(conn), conn)
	}
}

func unary(t *testing.T, c *testsvc.NotesClient, _ *rpc.Conn) {
	reply, err := c.Unary(t.Context(), &note{Id: 7, Text: "hello"})
	want(t, err, nil)
	want(t, reply.Unpack(), &note{Id: 8, Text: "hello"})
}

var scenarios = map[string]scenario{
	"unary": calling(unary),
	"metadata": calling(func(t *testing.T, c *testsvc.NotesClient, _ *rpc.Conn) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Hour)
		defer cancel()
		ctx = metadata.AppendToOutgoingContext(ctx, "said-bin", "first", "said-bin", "\x00\xff")
		var header, trailer metadata.MD
		want(t, must(c.Unary(ctx, &note{Text: "metadata"}, rpc.Header(&header), rpc.Trailer(&trailer))).Text(), "100h0m0s")
		want(t, []metadata.MD{header, trailer}, []metadata.MD{{"h-bin": {"first", "\x00\xff"}}, {"goodbye": {""}}})
	}),
	"error": calling(func(t *testing.T, c *testsvc.NotesClient, conn *rpc.Conn) {
		_, err := c.Unary(t.Context(), &note{Text: "fail"})
		s := status.Convert(err)
		want(t, []any{s.Code(), s.Message(), s.Details()[0].(*errdetails.ErrorInfo).GetReason()}, []any{codes.NotFound, "no such note", "ABSENT"})
		want(t, status.Code(interop.ClientConn(conn).Invoke(t.Context(), "/no.Such/Method", &note{}, new(view))), codes.Unimplemented)
	}),
	"streams": calling(func(t *testing.T, c *testsvc.NotesClient, _ *rpc.Conn) {
		download := must(c.Download(t.Context(), &note{Id: 1}))
		want(t, []uint64{must(download.Recv()).Id(), must(download.Recv()).Id()}, []uint64{2, 3})
		_, err := download.Recv()
		want(t, err, io.EOF)
		chat(t, c, 3, 0)
	}),
	"cancellation": calling(func(t *testing.T, c *testsvc.NotesClient, conn *rpc.Conn) {
		ctx, cancel := context.WithCancel(t.Context())
		stream := must(c.Chat(ctx))
		want(t, stream.Send(&note{}), nil)
		must(stream.Recv())
		cancel()
		_, err := stream.Recv()
		want(t, status.Code(err), codes.Canceled)
		unary(t, c, conn)
	}),
	"large": calling(func(t *testing.T, c *testsvc.NotesClient, _ *rpc.Conn) {
		// The first two requests are the largest that travels in records, and the next size.
		const overhead = 28
		for _, size := range []int{32<<10 - overhead, 32<<10 - overhead + 1, 300 << 10} {
			data := stripes(size, 100<<10)
			want(t, must(c.Unary(t.Context(), &note{Data: data})).Data(), data)
		}
	}),
	"payload": calling(func(t *testing.T, _ *testsvc.NotesClient, conn *rpc.Conn) {
		data := stripes(40000, 10000)
		reply := must(testsvc.NewBlocksClient(conn).Swap(t.Context(), &testsvc.Block{Before: "before", Data: data, After: "after"}))
		want(t, reply.Unpack(), &testsvc.Block{Before: "after", Data: data, After: "before"})
	}),
	// The last message is beyond any credit, and has to be offered.
	"flow": calling(func(t *testing.T, c *testsvc.NotesClient, _ *rpc.Conn) { chat(t, c, 10000, 10000, 1<<20) }),
	"group": func(t *testing.T, target string) {
		g := must(rpc.DialGroup(t.Context(), []string{target}, rpc.GroupMode(mcast.FanOut), rpc.ManualRejoin(), rpc.Commutative()))
		defer g.Close()
		c := testsvc.NewNotesGroupClient(g)
		_, err := c.Unary(t.Context(), &note{Id: 7, Text: "hello"})
		want(t, err, nil)
		_, err = c.Unary(t.Context(), &note{Text: "fail"})
		if err == nil || !strings.Contains(err.Error(), "no such note") {
			t.Errorf("the second call gave %v", err)
		}
	},
}

func chat(t *testing.T, c *testsvc.NotesClient, sizes ...int) {
	stream := must(c.Chat(t.Context()))
	for _, size := range sizes {
		want(t, stream.Send(&note{Data: stripes(size, 1<<20)}), nil)
		want(t, must(stream.Recv()).Id(), uint64(size))
	}
	want(t, stream.CloseSend(), nil)
	_, err := stream.Recv()
	want(t, err, io.EOF)
}

func recordingOf(t *testing.T, name string, run scenario) []recording.Entry {
	return recording.Entries(t, "tcp-"+name, func() []recording.Entry {
		r, taped := tape(t, "tcp")
		serve(t, r)
		run(t, "tcp://"+r.Addr().String())
		return taped()
	})
}

// dialServer starts a server, and returns a bare connection to it.
func dialServer(t *testing.T) (*service, net.Conn) {
	l := listen(t)
	return serve(t, l), bound(t, must(net.Dial("tcp", l.Addr().String())))
}

func TestWireCalls(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			entries := recordingOf(t, name, scenario)
			t.Run("recorded client", func(t *testing.T) {
				s, conn := dialServer(t)
				play(t, conn, client, entries)
				if name == "cancellation" {
					testutil.Eventually(t, "the handler to be cancelled", func() bool { return len(s.cancelled) > 0 })
					want(t, status.Code(<-s.cancelled), codes.Canceled)
				}
			})
			t.Run("recorded server", func(t *testing.T) { playServer(t, entries, scenario) })
		})
	}
}

// playServer plays a recorded server to a live client, until that hangs up.
func playServer(t *testing.T, entries []recording.Entry, run scenario) {
	l, done := listen(t), make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if v := recover(); v != nil {
				t.Errorf("the client failed: %v", v)
			}
		}()
		run(t, "tcp://"+l.Addr().String())
	}()
	conn := bound(t, must(l.Accept()))
	defer func() { <-done }()
	defer conn.Close()
	play(t, conn, server, entries)
	wantHangUp(t, conn)
}

func wantHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stays open")
	}
}

// A client hangs up on a server that drains, without being told to by its user.
func TestWireDrain(t *testing.T) {
	drain := func(t *testing.T, target string) {
		conn := must(rpc.Dial(t.Context(), target))
		t.Cleanup(func() { _ = conn.Close() })
		must(testsvc.NewNotesClient(conn).Unary(t.Context(), &note{Text: "drain"}))
	}
	entries := recordingOf(t, "drain", drain)
	_, conn := dialServer(t)
	play(t, conn, client, entries)
	playServer(t, entries, drain)
}

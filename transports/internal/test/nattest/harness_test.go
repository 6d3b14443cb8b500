package nattest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

var softTransports = []string{"rc", "ud"}

type echo struct {
	testsvc.UnimplementedNotesServer
}

func (echo) Unary(_ context.Context, req testsvc.NoteView) (*testsvc.Note, error) {
	return &testsvc.Note{Data: req.Data()}, nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// serve runs an echoing server until the test ends, and returns its address.
func serve(t *testing.T, address string, opts ...rpc.ServerOption) netip.AddrPort {
	t.Helper()
	l, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(append(opts, rpc.Device("soft"))...)
	testsvc.RegisterNotesServer(server, echo{})
	go func() { _ = server.Serve(l) }() // Dial shows a failure
	t.Cleanup(func() { _ = server.Close() })
	return l.Addr().(*net.TCPAddr).AddrPort()
}

func dial(t *testing.T, transport string, address any, opts ...rpc.DialOption) (*rpc.Conn, error) {
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Patience)
	defer cancel()
	if transport != "tcp" && transport != "auto" {
		opts = append(opts, rpc.Device("soft"))
	}
	conn, err := rpc.Dial(ctx, fmt.Sprintf("%s://%v", transport, address), opts...)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

// connect dials, and makes calls of one packet, of several and of several chunks.
func connect(t *testing.T, transport string, address any, opts ...rpc.DialOption) *rpc.Conn {
	t.Helper()
	conn, err := dial(t, transport, address, opts...)
	if err != nil {
		t.Fatal(err)
	}
	call(t, conn)
	return conn
}

func call(t *testing.T, conn *rpc.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Patience)
	defer cancel()
	for _, size := range []int{10, 20 << 10, 600 << 10} {
		data := testutil.Pattern(size, size)
		reply, err := testsvc.NewNotesClient(conn).Unary(ctx, &testsvc.Note{Data: data})
		if err != nil || !bytes.Equal(reply.Data(), data) {
			t.Fatalf("%d bytes over %v came back as %d: %v", size, conn.Info(), len(reply.Data()), err)
		}
	}
}

// need skips a test on a machine that lacks a loopback address.
func need(t *testing.T, host string) {
	t.Helper()
	l, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Skipf("this machine lacks %s: %v", host, err)
	}
	_ = l.Close()
}

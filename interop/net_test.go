package interop_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/nettest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

// pair returns the two ends of a connection whose listener has been closed.
func pair(t *testing.T, transport string) (dialled, accepted net.Conn) {
	l := must(interop.Listen("127.0.0.1:0", rpc.BorrowRequests()))
	defer l.Close()
	dialled = must(interop.Dial(bounded(t), target(transport, l.Addr())))
	return dialled, must(l.Accept())
}

// The suite mostly waits, so all its runs go on at once.
func TestConn(t *testing.T) {
	t.Parallel()
	var runs sync.WaitGroup
	defer runs.Wait()
	for _, transport := range transportNames {
		for _, writer := range []string{"dialled", "accepted"} {
			runs.Go(func() { t.Run(transport+"/"+writer, func(t *testing.T) { testConn(t, transport, writer) }) })
		}
	}
}

func testConn(t *testing.T, transport, writer string) {
	nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
		c1, c2 = pair(t, transport)
		if writer == "accepted" {
			c1, c2 = c2, c1
		}
		return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, nil
	})
}

func TestCloseWrite(t *testing.T) {
	a, b := pair(t, "rc")
	defer a.Close()
	defer b.Close()
	for _, ends := range [][2]net.Conn{{a, b}, {b, a}} {
		must(ends[0].Write(blob))
		check(t, ends[0].(interface{ CloseWrite() error }).CloseWrite())
		if _, err := ends[0].Write(blob); err == nil || !bytes.Equal(must(io.ReadAll(ends[1])), blob) {
			t.Errorf("a later Write gave %v, or the bytes changed", err)
		}
	}
}

func TestWritesFailOnceThePeerHasClosed(t *testing.T) {
	for _, swap := range []bool{false, true} {
		closer, writer := pair(t, "tcp")
		if swap {
			closer, writer = writer, closer
		}
		must(closer.Write(blob))
		check(t, closer.Close())
		deadline, _ := bounded(t).Deadline()
		check(t, writer.SetDeadline(deadline))
		var err error
		for err == nil {
			_, err = writer.Write(blob[:100])
		}
		if err.(net.Error).Timeout() || !bytes.Equal(must(io.ReadAll(writer)), blob) { //nolint:errorlint // it must be one itself
			t.Errorf("Write gave %v, or what the peer wrote is lost", err)
		}
		check(t, writer.Close())
	}
}

func TestHTTPOverASealedConn(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	l := must(interop.Listen("127.0.0.1:0", rpc.TLS(serverTLS)))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { must(w.Write(must(io.ReadAll(r.Body)))) })}
	go server.Serve(l) //nolint:errcheck // the request fails if it does
	defer server.Close()
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return interop.Dial(ctx, target("ud", l.Addr()), rpc.TLS(clientTLS))
	}}}
	defer client.CloseIdleConnections()
	response := must(client.Post("http://"+l.Addr().String(), "text/plain", bytes.NewReader(blob)))
	defer response.Body.Close()
	wantBlobs(t, "body", must(io.ReadAll(response.Body)), 1)
}

// What waits for Read counts against no budget, so it must come in small pieces.
func TestAPeerCannotSendLargeChunks(t *testing.T) {
	l := must(interop.Listen("127.0.0.1:0"))
	defer l.Close()
	conn := must(rpc.Dial(bounded(t), target("tcp", l.Addr())))
	defer conn.Close()
	s := must(interop.ClientConn(conn).NewStream(bounded(t), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/verbatim.Net/Bytes"))
	defer must(l.Accept()).Close()
	wantCode(t, s.SendMsg(stockNote(0, make([]byte, 256<<10))), codes.ResourceExhausted, "limit")
}

func TestConnCarriesLargeWritesWhateverTheLimitOnMessages(t *testing.T) {
	l := must(interop.Listen("127.0.0.1:0", rpc.MaxMessageSize(100)))
	defer l.Close()
	dialled := must(interop.Dial(bounded(t), target("tcp", l.Addr()), rpc.MaxMessageSize(100)))
	defer dialled.Close()
	accepted := must(l.Accept())
	defer accepted.Close()
	for _, ends := range [][2]net.Conn{{dialled, accepted}, {accepted, dialled}} {
		got := make([]byte, 3*len(blob))
		must(ends[0].Write(bytes.Repeat(blob, 3)))
		must(io.ReadFull(ends[1], got))
		wantBlobs(t, "read", got, 3)
	}
}

func TestDialAndListenErrors(t *testing.T) {
	if _, err := interop.Dial(bounded(t), rpctest.NewServer(t).Target("tcp")); err == nil || !strings.Contains(err.Error(), "interop.Listen") {
		t.Errorf("dialling an RPC server gave %v", err)
	}
	if _, err := interop.Listen("127.0.0.1:0", rpc.MaxConnections(0)); err == nil {
		t.Error("a bad option was accepted")
	}
	l := must(interop.Listen("127.0.0.1:0"))
	waiting := must(interop.Dial(bounded(t), target("tcp", l.Addr())))
	defer waiting.Close()
	check(t, l.Close())
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept gave %v", err)
	}
	if _, err := io.ReadAll(waiting); err == nil {
		t.Error("a connection that was never accepted ended well")
	}
}

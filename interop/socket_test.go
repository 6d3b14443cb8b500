package interop_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

func TestHTTP2KeepsMaxConnections(t *testing.T) {
	l, http2 := listen(), interop.NewGRPCServer(rpc.NewServer(rpc.MaxConnections(1)))
	go func() { _ = http2.Serve(l) }() // Stop ends it
	defer http2.Stop()
	// A server that takes a connection sends its settings at once.
	connect := func() (socket net.Conn, taken bool) {
		socket = must(net.Dial("tcp", l.Addr().String()))
		check(t, socket.SetDeadline(time.Now().Add(patience)))
		_, err := socket.Read(make([]byte, 1))
		return socket, err == nil
	}
	first, firstTaken := connect()
	second, secondTaken := connect()
	if !firstTaken || secondTaken {
		t.Errorf("the first connection was taken: %t; the second: %t", firstTaken, secondTaken)
	}
	defer first.Close()
	defer second.Close()
	check(t, first.(*net.TCPConn).CloseWrite())
	must(io.ReadAll(first)) // until the server has closed its end
	third, thirdTaken := connect()
	defer third.Close()
	if !thirdTaken {
		t.Error("a closed connection still counts")
	}
}

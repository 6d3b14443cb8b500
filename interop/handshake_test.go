package interop_test

import (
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
		check(t, socket.SetDeadline(time.Now().Add(time.Minute)))
		_, err := socket.Read(make([]byte, 1))
		return socket, err == nil
	}
	first, firstTaken := connect()
	second, secondTaken := connect()
	if !firstTaken || secondTaken {
		t.Errorf("the first connection was taken: %t; the second: %t", firstTaken, secondTaken)
	}
	_, _ = first.Close(), second.Close()
	for ctx, taken := bounded(t), false; !taken; time.Sleep(time.Millisecond) {
		check(t, ctx.Err())
		var socket net.Conn
		socket, taken = connect()
		_ = socket.Close()
	}
}

package testutil

import (
	"net"
	"testing"
)

// ReserveAddress returns a TCP address on loopback for a program that must open its own listener.
// A port that was merely found free could go to any other socket meanwhile. This one is held by a
// connection until the test ends, so only a listener that asks for it by number gets it.
func ReserveAddress(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	hold := func(conn net.Conn, err error) {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	hold(net.Dial("tcp", l.Addr().String()))
	hold(l.Accept())
	return l.Addr().String()
}

package tcpinfo

import (
	"net"
	"net/netip"
	"runtime"
	"testing"
)

func TestPathOfLoopback(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	path, loopback := Of(conn), netip.MustParseAddr("127.0.0.1")
	if path.Local != loopback || path.Peer != loopback || path.RTT <= 0 || runtime.GOOS == "linux" && path.MTU <= defaultMTU {
		t.Errorf("the path is %+v", path)
	}
}

func TestPathWithoutIP(t *testing.T) {
	conn, _ := net.Pipe()
	WatchPeer(conn, DefaultTimeout)
	if Of(conn) != (Path{MTU: defaultMTU, RTT: defaultRTT}) {
		t.Errorf("the path is %+v", Of(conn))
	}
}

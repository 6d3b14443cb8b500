package tcp_test

import (
	"io"
	"net"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/transporttest"
)

func TestConn(t *testing.T) {
	transporttest.Run(t, transporttest.Config{Transport: tcp.Transport{}})
}

// A pipe has no descriptor and no buffer.
func TestConnOverPipe(t *testing.T) {
	transporttest.Run(t, transporttest.Config{Transport: tcp.Transport{}, Largest: 16 << 20, Wrap: func(socket net.Conn) net.Conn {
		near, far := net.Pipe()
		relay := func(to, from net.Conn) {
			_, _ = io.Copy(to, from)
			_, _ = to.Close(), from.Close()
		}
		go relay(socket, far)
		go relay(far, socket)
		return near
	}})
}

package shm_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/shm"
	"github.com/verbatim-rpc/verbatim/transports/transporttest"
)

func TestLink(t *testing.T) { transporttest.Run(t, transporttest.Config{Transport: shm.Transport{}}) }

// listen runs serve on each connection to the address that it returns.
func listen(t *testing.T, serve func(net.Conn)) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go serve(conn)
		}
	}()
	return l.Addr().String()
}

func TestAutoTakesItButBypassesNoProxy(t *testing.T) {
	accepted := make(chan transports.Link, 1)
	server := listen(t, func(conn net.Conn) {
		if link, _, err := auto.Accept(t.Context(), conn, auto.Config{}); err == nil {
			accepted <- link
		}
	})
	proxy := listen(t, func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		go func() {
			defer far.Close()
			_, _ = io.Copy(far, near)
		}()
		_, _ = io.Copy(near, far)
	})
	for address, viaProxy := range map[string]bool{server: false, proxy: true} {
		link, info, err := auto.Dial(t.Context(), auto.Target{Transport: auto.Scheme, Address: address})
		if err != nil {
			t.Fatal(err)
		}
		if (info.Transport != "shm") != viaProxy || strings.Contains(info.String(), "bypass the proxy") != viaProxy {
			t.Errorf("with a proxy %v, got %v", viaProxy, info)
		}
		_, _ = link.Close(), (<-accepted).Close()
	}
}

package bench

import (
	"context"
	"net"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
)

// serveTCP listens, and runs serve until ctx ends and stop has made it return.
func serveTCP(ctx context.Context, address string, listening func(string), serve func(net.Listener) error, stop func()) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	listening(l.Addr().String())
	defer context.AfterFunc(ctx, func() {
		stop()
		_ = l.Close() // stop may have done so
	})()
	if err := serve(tunedListener{l}); ctx.Err() == nil {
		return err
	}
	return nil
}

// serveConns gives each connection a goroutine.
func serveConns(ctx context.Context, address string, listening func(string), serve func(net.Conn)) error {
	return serveTCP(ctx, address, listening, func(l net.Listener) error {
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			go serve(conn)
		}
	}, func() {})
}

// A tunedListener gives the peers the socket options that Verbatim sets for itself.
type tunedListener struct{ net.Listener }

func (l tunedListener) Accept() (net.Conn, error) { return tuned(l.Listener.Accept()) }

func dialTuned(ctx context.Context, address string) (net.Conn, error) {
	return tuned(new(net.Dialer).DialContext(ctx, "tcp", address))
}

func tuned(conn net.Conn, err error) (net.Conn, error) {
	if err == nil {
		tcpinfo.TuneLocal(conn)
	}
	return conn, err
}

package bench

import (
	"context"
	"net"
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
	if err := serve(l); ctx.Err() == nil {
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

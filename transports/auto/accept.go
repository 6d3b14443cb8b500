package auto

import (
	"context"
	"errors"
	"net"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
)

// Accept answers the dialling end of socket, with the transport that it asks
// for. The socket is closed if that fails.
func Accept(ctx context.Context, socket net.Conn, cfg Config) (transports.Conn, error) {
	tcpinfo.WatchPeer(socket)
	h := newHandshake(newLine(socket), cfg, true)
	conn, err := h.run(ctx, func(ctx context.Context) (conn transports.Conn, err error) {
		if err := h.line.greet(ctx, &cfg); err != nil {
			return nil, err
		}
		h.setup.Options.Limits = h.carried(h.limits)
		if h.pending, err = h.read(); err != nil {
			return nil, err
		}
		t, err := cfg.transport(h.pending.Transport)
		if err != nil {
			return nil, err
		}
		h.transport, h.group = t.Name(), h.pending.Group
		return t.Accept(ctx, &h.setup)
	})
	if err != nil {
		if errors.Is(err, errTLS) {
			stop := context.AfterFunc(ctx, func() { _ = socket.Close() }) // its place may be needed
			h.line.linger()
			stop()
		}
		_ = socket.Close()
	} else if h.group {
		conn = cfg.member(conn)
	}
	return conn, err
}

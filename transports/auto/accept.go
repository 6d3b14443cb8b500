package auto

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
)

// Accept answers the dialling end of socket, with the transport that it asks
// for. The socket is closed if that fails.
func Accept(ctx context.Context, socket net.Conn, cfg Config) (transports.Link, transports.Info, error) {
	cfg = cfg.WithDefaults()
	tcpinfo.WatchPeer(socket, cfg.PeerTimeout)
	h := newHandshake(newSetupConn(socket), cfg, true)
	link, err := h.run(ctx, func(ctx context.Context) (_ transports.Link, err error) {
		if err := h.setupConn.greet(ctx, &cfg); err != nil {
			return nil, err
		}
		if h.pending, err = h.read(); err != nil {
			return nil, err
		}
		t, err := cfg.transport(h.pending.Transport)
		if err = cmp.Or(cfg.Refusal, err); err != nil {
			return nil, err
		}
		h.transport = t.Name()
		return t.Accept(ctx, &h.setup)
	})
	if _, joined := link.(rdma.Joined); joined {
		return nil, transports.Info{}, ErrJoined
	}
	if err == nil {
		return link, h.describe(link), nil
	}
	if errors.Is(err, ErrRelayed) {
		return nil, transports.Info{}, err
	}
	if errors.Is(err, errTLS) {
		stop := context.AfterFunc(ctx, func() { _ = socket.Close() }) // its place may be needed
		h.setupConn.linger()
		stop()
	}
	_ = socket.Close()
	return nil, transports.Info{}, err
}

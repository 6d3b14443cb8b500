package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/internal/faults"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/rc"
	"github.com/verbatim-rpc/verbatim/transports/ud"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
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

type echoServer struct{ reply echo.Payload }

func (s *echoServer) Call(context.Context, echo.PayloadView) (*echo.Payload, error) {
	return &s.reply, nil
}

func serveVerbatim(ctx context.Context, cfg Config, address string, listening func(string)) error {
	opts := []rpc.ServerOption{rpc.Device(cfg.Device), rpc.MaxMessageSize(cfg.maxMessage())}
	if cfg.Borrow {
		opts = append(opts, rpc.BorrowRequests())
	}
	if cfg.TLS {
		opts = append(opts, rpc.TLS(serverTLS()))
	}
	server := rpc.NewServer(opts...)
	echo.RegisterBenchServer(server, &echoServer{echo.Payload{Data: reply}})
	return serveTCP(ctx, address, listening, server.Serve, func() { _ = server.Close() })
}

type verbatimClient struct {
	*rpc.Conn
	borrow bool
	faults *faults.Injector
}

func dialVerbatim(ctx context.Context, cfg Config) (client, error) {
	c := &verbatimClient{borrow: cfg.Borrow}
	opts := []rpc.DialOption{rpc.Device(cfg.Device), rpc.Controller(cfg.Controller, nil), rpc.Recovery(cfg.Recovery)}
	if cfg.TLS {
		opts = append(opts, rpc.TLS(clientTLS()))
	}
	if cfg.Loss > 0 {
		c.faults = faults.New(faults.Config{Seed: 1, Loss: cfg.Loss})
		devices := &rdma.Devices{Wire: c.faults.Wrap}
		opts = append(opts, rpc.Transports(rc.Transport{Devices: devices}, ud.Transport{Devices: devices}))
		if cfg.Device == "" {
			opts = append(opts, rpc.Device(softroce.Name))
		}
	}
	target := cfg.Target
	if !strings.Contains(target, "://") {
		target = cfg.Transport + "://" + target
	}
	var err error
	if c.Conn, err = rpc.Dial(ctx, target, opts...); err != nil {
		return nil, err
	}
	if info := c.Info(); cfg.Loss > 0 && info.Device != softroce.Name {
		return nil, errors.Join(fmt.Errorf("--loss needs the soft device, and the connection is %v", info), c.Close())
	}
	return c, nil
}

func (c *verbatimClient) run(ctx context.Context, payload []byte, r *recorder) {
	stub, req := echo.NewBenchClient(c.Conn), &echo.Payload{Data: payload}
	var opts []rpc.CallOption
	if c.borrow {
		var lease rpc.Lease
		defer lease.Release()
		opts = append(opts, rpc.Borrow(&lease))
	}
	r.loop(func() error {
		got, err := stub.Call(ctx, req, opts...)
		if err != nil {
			return err
		}
		return checkReply(got.Data())
	})
}

func (c *verbatimClient) describe(r *Result) {
	info := c.Info()
	info.Skipped = nil
	r.Transport, r.Connection, r.Resent = info.Transport, info.String(), c.Stats().Retransmissions
	if c.faults != nil {
		r.Lost = c.faults.Counts().LostData
	}
}

package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/verbatim-rpc/verbatim/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/internal/faults"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/rpc"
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
	opts := []rpc.ServerOption{rpc.Device(cfg.Device), rpc.MaxMessageSize(cfg.maxMessage()), rpc.Pollers(cfg.Pollers)}
	if cfg.Borrow {
		opts = append(opts, rpc.BorrowRequests())
	}
	if cfg.TLS {
		opts = append(opts, rpc.TLS(serverTLS()))
	}
	if cfg.Loss > 0 {
		// Replicas lose different packets.
		opts = append(opts, wrapWires(faults.New(faults.Config{Seed: uint64(os.Getpid()), Loss: cfg.Loss}).Wrap))
	}
	server := rpc.NewServer(opts...)
	echo.RegisterBenchServer(server, &echoServer{echo.Payload{Data: reply}})
	echo.RegisterLoadServer(server, loadServer{})
	return serveTCP(ctx, address, listening, server.Serve, func() { _ = server.Close() })
}

type verbatimClient struct {
	*rpc.Conn
	borrow bool
	faults *faults.Injector
}

func (c Config) dialOptions() []rpc.DialOption {
	opts := []rpc.DialOption{rpc.Device(c.Device), rpc.Controller(c.Controller, nil), rpc.Recovery(c.Recovery), rpc.Pollers(c.Pollers)}
	if c.TLS {
		opts = append(opts, rpc.TLS(clientTLS()))
	}
	return opts
}

func (c Config) withScheme(target string) string {
	if strings.Contains(target, "://") {
		return target
	}
	return c.Transport + "://" + target
}

// wrapWires puts something between each soft device and its socket.
func wrapWires(wrap func(softroce.Wire) softroce.Wire) rpc.Option {
	devices := &rdma.Devices{Wire: wrap}
	return rpc.Transports(devices.Transports()...)
}

func dialVerbatim(ctx context.Context, cfg Config) (client, error) {
	c, opts := &verbatimClient{borrow: cfg.Borrow}, cfg.dialOptions()
	if cfg.Loss > 0 {
		c.faults = faults.New(faults.Config{Seed: 1, Loss: cfg.Loss})
		opts = append(opts, wrapWires(c.faults.Wrap), rpc.Device(cmp.Or(cfg.Device, softroce.Name)))
	}
	var err error
	if c.Conn, err = rpc.Dial(ctx, cfg.withScheme(cfg.Target), opts...); err != nil {
		return nil, err
	}
	if info := c.Info(); cfg.Loss > 0 && info.Device != softroce.Name {
		return nil, errors.Join(fmt.Errorf("--loss needs the soft device, and the connection is %v", info), c.Close())
	}
	return c, nil
}

func (c *verbatimClient) run(ctx context.Context, payload []byte, r *recorder) {
	stub, req := echo.NewBenchClient(c.Conn), &echo.Payload{Data: payload}
	var lease rpc.Lease
	defer lease.Release()
	opts := c.callOptions(&lease)
	r.loop(func() error {
		got, err := stub.Call(ctx, req, opts...)
		if err != nil {
			return err
		}
		return checkReply(got.Data())
	})
}

func (c *verbatimClient) callOptions(lease *rpc.Lease) []rpc.CallOption {
	if c.borrow {
		return []rpc.CallOption{rpc.Borrow(lease)}
	}
	return nil
}

func (c *verbatimClient) describe(r *Result) {
	info := c.Info()
	info.Skipped = nil
	r.Transport, r.Connection = info.Transport, info.String()
	r.Resent += c.Stats().Retransmissions
	if c.faults != nil {
		r.Lost += c.faults.Counts().LostData
	}
}

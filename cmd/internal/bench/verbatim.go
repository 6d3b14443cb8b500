package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/debug"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

type echoServer struct {
	*replies
	disk *disk
}

func (s echoServer) Call(ctx context.Context, req echo.PayloadView) (*echo.Payload, error) {
	if d := time.Duration(req.CommitNs()); d > 0 {
		committed := s.disk.write(min(d, maxCommit))
		rpc.EndTurn(ctx)
		<-committed
	}
	size := uint32(DefaultReplySize)
	if req.HasReplySize() {
		size = req.ReplySize()
	}
	reply, err := s.ofSize(size)
	if err != nil {
		return nil, err
	}
	return &reply.table, nil
}

func (s echoServer) Stream(ctx context.Context, req echo.PayloadView, out *rpc.Sender[*echo.Payload]) error {
	message, err := s.Call(ctx, req)
	for err == nil {
		err = out.Send(message)
	}
	return err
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
		opts = append(opts, wrapWires(netem.New(netem.Faults{Seed: uint64(os.Getpid()), Loss: cfg.Loss}).Wrap))
	}
	if local, err := netip.ParseAddrPort(address); err == nil && local.Addr().IsLoopback() {
		opts = append(opts, rpc.RelayTo(netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"))) // where replicas have a port each
	}
	server := rpc.NewServer(opts...)
	service := echoServer{&replies{limit: cfg.maxMessage()}, new(disk)}
	echo.RegisterBenchServer(server, service)
	echo.RegisterSourceServer(server, service)
	registerProtobuf(interop.Registrar(server), service.replies)
	echo.RegisterRegionsServer(server, regionServer{cfg.maxMessage()})
	echo.RegisterLoadServer(server, loadServer{})
	return serveTCP(ctx, address, listening, server.Serve, func() { _ = server.Close() })
}

type verbatimClient struct {
	*rpc.Conn
	workload Workload
	protobuf *protobufClient
	streams  streams
	blocks   *blocks
	faults   *netem.Injector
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

// prepare readies this process.
func (c Config) prepare() {
	prepareHeap()
	if c.Debug {
		debug.Handler()
	}
}

// wrapWires puts something between each soft device and its socket.
func wrapWires(wrap func(softroce.Wire) softroce.Wire) rpc.Option {
	devices := &auto.Devices{Wire: wrap}
	return rpc.Transports(devices.Transports()...)
}

func dialVerbatim(ctx context.Context, cfg Config) (client, error) {
	c, opts := &verbatimClient{workload: cfg.Workload}, append(cfg.dialOptions(), rpc.MaxMessageSize(cfg.maxMessage()))
	if cfg.Loss > 0 {
		c.faults = netem.New(netem.Faults{Seed: 1, Loss: cfg.Loss})
		opts = append(opts, wrapWires(c.faults.Wrap), rpc.Device(cmp.Or(cfg.Device, softroce.Name)))
	}
	var err error
	if c.Conn, err = rpc.Dial(ctx, cfg.withScheme(cfg.Target), opts...); err != nil {
		return nil, err
	}
	if info := c.Info(); cfg.Loss > 0 && info.Device != softroce.Name {
		return nil, errors.Join(fmt.Errorf("--loss needs the soft device, and the connection is %v", info), c.Close())
	}
	if cfg.Remote != "" {
		if c.blocks, err = newBlocks(ctx, c.Conn, cfg); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	if cfg.Protobuf {
		c.protobuf = &protobufClient{conn: interop.ClientConn(c.Conn), workload: cfg.Workload}
	}
	return c, nil
}

func (c *verbatimClient) run(ctx context.Context, payload []byte, r *recorder) {
	req := &echo.Payload{Data: payload}
	if c.workload.ReplySize != DefaultReplySize {
		req.ReplySize = new(uint32(c.workload.ReplySize))
	}
	switch {
	case c.workload.Remote != "":
		c.moveBlocks(ctx, r)
	case c.workload.Protobuf:
		c.protobuf.run(ctx, payload, r)
	case c.workload.Stream:
		c.streams.count(r, func() (receiver, error) { return c.openStream(ctx) })
	case c.workload.Async:
		c.callAsync(ctx, req, r)
	default:
		c.call(ctx, req, r)
	}
}

func (c *verbatimClient) call(ctx context.Context, req *echo.Payload, r *recorder) {
	var lease rpc.Lease
	defer lease.Release()
	stub, opts := echo.NewBenchClient(c.Conn), c.callOptions(&lease)
	r.loop(func() error {
		ctx, cancel := c.workload.callContext(ctx)
		got, err := stub.Call(ctx, req, opts...)
		cancel()
		if err != nil {
			return err
		}
		return checkSize(got.Data(), c.workload.ReplySize)
	})
}

func (c *verbatimClient) openStream(ctx context.Context) (receiver, error) {
	lease := new(rpc.Lease)
	stream, err := echo.NewSourceClient(c.Conn).Stream(ctx, &echo.Payload{ReplySize: new(uint32(c.workload.Size))}, c.callOptions(lease)...)
	if err != nil {
		return nil, err
	}
	return func() error {
		got, err := stream.Recv()
		if err != nil {
			return err
		}
		return checkSize(got.Data(), c.workload.Size)
	}, nil
}

func (c *verbatimClient) callOptions(lease *rpc.Lease) []rpc.CallOption {
	if c.workload.Borrow {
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

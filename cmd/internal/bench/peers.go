package bench

import (
	"context"
	"net"
	netrpc "net/rpc"
	"net/url"

	"google.golang.org/grpc"
)

// grpc-go is tuned as its users do for speed: large fixed windows, large buffers
// and a pool of stream workers. Its callers reuse their messages.
const (
	grpcWindow  = 16 << 20
	grpcBuffer  = 256 << 10
	grpcWorkers = 64
)

func serveGRPC(ctx context.Context, cfg Config, address string, listening func(string)) error {
	server := grpc.NewServer(
		grpc.Creds(grpcCredentials(cfg, serverTLS)),
		grpc.StaticStreamWindowSize(grpcWindow), grpc.StaticConnWindowSize(grpcWindow),
		grpc.ReadBufferSize(grpcBuffer), grpc.WriteBufferSize(grpcBuffer),
		grpc.NumStreamWorkers(grpcWorkers), grpc.MaxRecvMsgSize(cfg.maxMessage()),
	)
	registerProtobuf(server, &replies{limit: cfg.maxMessage()})
	return serveTCP(ctx, address, listening, server.Serve, server.Stop)
}

type grpcClient struct {
	*grpc.ClientConn
	*protobufClient
}

func dialGRPC(_ context.Context, cfg Config) (client, error) {
	target := url.URL{Scheme: "passthrough", Path: "/" + cfg.Target}
	conn, err := grpc.NewClient(target.String(), grpc.WithTransportCredentials(grpcCredentials(cfg, clientTLS)), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow),
		grpc.WithReadBufferSize(grpcBuffer), grpc.WithWriteBufferSize(grpcBuffer),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(cfg.maxMessage())), grpc.WithDisableRetry(), grpc.WithContextDialer(dialTuned),
	)
	return grpcClient{conn, &protobufClient{conn: conn, workload: cfg.Workload}}, err
}

func (grpcClient) describe(*Result) {}

type netRPCServer struct{}

func (netRPCServer) Call(_ []byte, answer *[]byte) error {
	*answer = reply
	return nil
}

func serveNetRPC(ctx context.Context, _ Config, address string, listening func(string)) error {
	server := netrpc.NewServer()
	if err := server.RegisterName("Bench", netRPCServer{}); err != nil {
		return err
	}
	return serveConns(ctx, address, listening, func(conn net.Conn) { server.ServeConn(conn) })
}

type netRPCClient struct{ *netrpc.Client }

func dialNetRPC(ctx context.Context, cfg Config) (client, error) {
	conn, err := dialTuned(ctx, cfg.Target)
	if err != nil {
		return nil, err
	}
	return netRPCClient{netrpc.NewClient(conn)}, nil
}

func (c netRPCClient) run(_ context.Context, payload []byte, r *recorder) {
	var got []byte
	r.loop(func() error {
		if err := c.Call("Bench.Call", &payload, &got); err != nil {
			return err
		}
		return checkReply(got)
	})
}

func (netRPCClient) describe(*Result) {}

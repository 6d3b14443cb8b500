package bench

import (
	"context"
	"net"
	netrpc "net/rpc"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// grpc-go is tuned as its users do for speed: large fixed windows, large buffers
// and a pool of stream workers. Its messages are protobuf, with one bytes field.
const (
	grpcWindow  = 16 << 20
	grpcBuffer  = 256 << 10
	grpcWorkers = 64
	grpcMethod  = "/echo.Bench/Call"
)

func serveGRPC(ctx context.Context, cfg Config, address string, listening func(string)) error {
	server := grpc.NewServer(
		grpc.Creds(grpcCredentials(cfg, serverTLS)),
		grpc.InitialWindowSize(grpcWindow), grpc.InitialConnWindowSize(grpcWindow),
		grpc.ReadBufferSize(grpcBuffer), grpc.WriteBufferSize(grpcBuffer),
		grpc.NumStreamWorkers(grpcWorkers), grpc.MaxRecvMsgSize(cfg.maxMessage()),
	)
	answer := wrapperspb.Bytes(reply)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "echo.Bench", Methods: []grpc.MethodDesc{{
		MethodName: "Call",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			return answer, decode(new(wrapperspb.BytesValue))
		},
	}}}, nil)
	return serveTCP(ctx, address, listening, server.Serve, server.Stop)
}

type grpcClient struct{ *grpc.ClientConn }

func dialGRPC(_ context.Context, cfg Config) (client, error) {
	target := url.URL{Scheme: "passthrough", Path: "/" + cfg.Target}
	conn, err := grpc.NewClient(target.String(), grpc.WithTransportCredentials(grpcCredentials(cfg, clientTLS)), grpc.WithNoProxy(),
		grpc.WithInitialWindowSize(grpcWindow), grpc.WithInitialConnWindowSize(grpcWindow),
		grpc.WithReadBufferSize(grpcBuffer), grpc.WithWriteBufferSize(grpcBuffer),
	)
	return grpcClient{conn}, err
}

func (c grpcClient) run(ctx context.Context, payload []byte, r *recorder) {
	req, got := wrapperspb.Bytes(payload), new(wrapperspb.BytesValue)
	r.loop(func() error {
		if err := c.Invoke(ctx, grpcMethod, req, got); err != nil {
			return err
		}
		return checkReply(got.GetValue())
	})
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
	return serveTCP(ctx, address, listening, func(l net.Listener) error {
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			go server.ServeConn(conn)
		}
	}, func() {})
}

type netRPCClient struct{ *netrpc.Client }

func dialNetRPC(ctx context.Context, cfg Config) (client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", cfg.Target)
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

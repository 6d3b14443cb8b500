package interop_test

import (
	"context"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// gRPC's own health service and client run unchanged.
func Example() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	server := rpc.NewServer()
	defer server.Close()
	grpc_health_v1.RegisterHealthServer(interop.Registrar(server), health.NewServer())
	go func() { _ = server.Serve(listener) }()

	conn, err := rpc.NewClient(listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	client := grpc_health_v1.NewHealthClient(interop.ClientConn(conn))
	reply, err := client.Check(context.Background(), &grpc_health_v1.HealthCheckRequest{})
	fmt.Println(reply.GetStatus(), err)
	// Output: SERVING <nil>
}

func ExampleListen() {
	listener, err := interop.Listen("127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			fmt.Fprint(conn, "hello")
			conn.Close()
		}
	}()

	conn, err := interop.Dial(context.Background(), listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	fmt.Println(string(text), err)
	// Output: hello <nil>
}

// One port serves Verbatim's clients and stock ones, such as the probes of Kubernetes.
func ExampleSplit() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	server := rpc.NewServer()
	defer server.Close()
	grpc_health_v1.RegisterHealthServer(interop.Registrar(server), health.NewServer())
	http2 := interop.NewGRPCServer(server)
	defer http2.Stop()

	verbatim, other := interop.Split(listener)
	go func() { _ = server.Serve(verbatim) }()
	go func() { _ = http2.Serve(other) }()

	stock, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		panic(err)
	}
	defer stock.Close()
	reply, err := grpc_health_v1.NewHealthClient(stock).Check(context.Background(), &grpc_health_v1.HealthCheckRequest{})
	fmt.Println(reply.GetStatus(), err)
	// Output: SERVING <nil>
}

// gRPC's interceptors are given to the registrar, and cover the whole server.
func ExampleRegistrar() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	refuse := func(_ context.Context, _ any, info *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		return nil, status.Error(codes.PermissionDenied, "nobody may call "+info.FullMethod)
	}
	server := rpc.NewServer()
	defer server.Close()
	grpc_health_v1.RegisterHealthServer(interop.Registrar(server, interop.UnaryServerInterceptors(refuse)), health.NewServer())
	go func() { _ = server.Serve(listener) }()

	conn, err := rpc.NewClient(listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	_, err = grpc_health_v1.NewHealthClient(interop.ClientConn(conn)).Check(context.Background(), &grpc_health_v1.HealthCheckRequest{})
	fmt.Println(status.Code(err), status.Convert(err).Message())
	// Output: PermissionDenied nobody may call /grpc.health.v1.Health/Check
}

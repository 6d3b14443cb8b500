package interop_test

import (
	"context"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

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

// Migration runs one grpc-go service before and after its move to Verbatim.
//
// The stubs, the service, the interceptors and the health check, all in service.go,
// are the same both times. Afterwards the port still answers stock gRPC clients,
// such as the probes of Kubernetes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "migration:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	for _, version := range []func(context.Context, io.Writer, net.Listener) error{before, after} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		if err := version(ctx, out, l); err != nil {
			return err
		}
	}
	return nil
}

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

func before(ctx context.Context, out io.Writer, l net.Listener) error {
	srv := grpc.NewServer(grpc.ChainUnaryInterceptor(requireUser))
	register(srv)
	go srv.Serve(l) //nolint:errcheck // calls fail if it does
	defer srv.GracefulStop()

	cc, err := grpc.NewClient(l.Addr().String(), plaintext, grpc.WithChainUnaryInterceptor(addUser))
	if err != nil {
		return err
	}
	defer cc.Close()
	return errors.Join(fetch(ctx, out, "before", cc), probe(ctx, out, l.Addr()))
}

func after(ctx context.Context, out io.Writer, l net.Listener) error {
	srv := rpc.NewServer()
	register(interop.Registrar(srv, interop.UnaryServerInterceptors(requireUser)))

	// Without stock clients, srv.Serve(l) would be all.
	verbatim, other := interop.Split(l)
	http2 := interop.NewGRPCServer(srv)
	go srv.Serve(verbatim) //nolint:errcheck // calls fail if it does
	go http2.Serve(other)  //nolint:errcheck // likewise
	defer srv.Close()
	defer http2.GracefulStop()

	client, err := rpc.NewClient(l.Addr().String())
	if err != nil {
		return err
	}
	defer client.Close()
	cc := interop.ClientConn(client, interop.UnaryClientInterceptors(addUser))
	return errors.Join(fetch(ctx, out, "after", cc), probe(ctx, out, l.Addr()))
}

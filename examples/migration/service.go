package main

import (
	"context"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing" // stubs from protoc that come with grpc-go
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

type blobs struct {
	pb.UnimplementedBenchmarkServiceServer
}

func (blobs) UnaryCall(ctx context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	const largest = 1 << 20
	if size := req.GetResponseSize(); size < 0 || size > largest {
		return nil, status.Errorf(codes.InvalidArgument, "the size must be from 0 to %d", largest)
	}
	// This is here only to show that the call has moved.
	via := "grpc"
	if call, ok := rpc.InfoOf(ctx); ok {
		via = call.Conn.Transport
	}
	reply := &pb.SimpleResponse{Payload: &pb.Payload{Body: make([]byte, req.GetResponseSize())}}
	return reply, grpc.SetHeader(ctx, metadata.Pairs("via", via))
}

func register(r grpc.ServiceRegistrar) {
	pb.RegisterBenchmarkServiceServer(r, blobs{})
	healthpb.RegisterHealthServer(r, health.NewServer())
}

func requireUser(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if info.FullMethod != healthpb.Health_Check_FullMethodName && len(metadata.ValueFromIncomingContext(ctx, "user")) == 0 {
		return nil, status.Error(codes.Unauthenticated, "the call names no user")
	}
	return next(ctx, req)
}

func addUser(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return next(metadata.AppendToOutgoingContext(ctx, "user", "ada"), method, req, reply, cc, opts...)
}

func fetch(ctx context.Context, out io.Writer, label string, cc grpc.ClientConnInterface) error {
	var header metadata.MD
	reply, err := pb.NewBenchmarkServiceClient(cc).UnaryCall(ctx, &pb.SimpleRequest{ResponseSize: 1 << 20}, grpc.Header(&header))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: %d bytes via %v\n", label, len(reply.GetPayload().GetBody()), header.Get("via"))
	return nil
}

// probe checks the server's health as Kubernetes does.
func probe(ctx context.Context, out io.Writer, address net.Addr) error {
	cc, err := grpc.NewClient(address.String(), plaintext)
	if err != nil {
		return err
	}
	defer cc.Close()
	reply, err := healthpb.NewHealthClient(cc).Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "  a stock probe sees", reply.GetStatus())
	return nil
}

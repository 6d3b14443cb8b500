package interop_test

import (
	"context"
	"io"
	"os"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	cases "google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

// gRPC's cases fail by logging why and ending the process.
func init() { grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)) }

func runCases(t *testing.T, cc grpc.ClientConnInterface) {
	client := testpb.NewTestServiceClient(cc)
	for name, run := range map[string]func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
		"empty_unary":                 cases.DoEmptyUnaryCall,
		"large_unary":                 cases.DoLargeUnaryCall,
		"client_streaming":            cases.DoClientStreaming,
		"server_streaming":            cases.DoServerStreaming,
		"ping_pong":                   cases.DoPingPong,
		"empty_stream":                cases.DoEmptyStream,
		"timeout_on_sleeping_server":  cases.DoTimeoutOnSleepingServer,
		"cancel_after_begin":          cases.DoCancelAfterBegin,
		"cancel_after_first_response": cases.DoCancelAfterFirstResponse,
		"custom_metadata":             cases.DoCustomMetadata,
		"status_code_and_message":     cases.DoStatusCodeAndMessage,
		"special_status_message":      cases.DoSpecialStatusMessage,
	} {
		// That case tests only a client, and gRPC's own may read the reply before it sees the cancellation.
		if _, isStock := cc.(*grpc.ClientConn); isStock && name == "cancel_after_begin" {
			continue
		}
		t.Run(name, func(t *testing.T) { run(bounded(t), client) })
	}
	t.Run("unimplemented_service", func(t *testing.T) {
		cases.DoUnimplementedService(bounded(t), testpb.NewUnimplementedServiceClient(cc))
	})
	t.Run("unimplemented_method", func(t *testing.T) {
		// This case takes only a *grpc.ClientConn, so it gets one that dials nothing and
		// hands its calls to cc.
		diverted := must(grpc.NewClient("passthrough:///unused", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				return cc.Invoke(ctx, method, req, reply, opts...)
			})))
		defer diverted.Close()
		cases.DoUnimplementedMethod(bounded(t), diverted)
	})
}

func TestGRPCInteropCases(t *testing.T) {
	srv := rpctest.NewServer(t)
	testpb.RegisterTestServiceServer(interop.Registrar(srv), cases.NewTestServer())
	for _, transport := range testutil.Transports("shm", "rc", "ud", "tcp") {
		t.Run(transport, func(t *testing.T) { runCases(t, interop.ClientConn(srv.Dial(transport))) })
	}
}

// Interceptors, borrowing and a Client each take calls another way.
func TestGRPCInteropCasesWithEverythingOn(t *testing.T) {
	pass := rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		return next(ctx, req)
	})
	srv := rpctest.NewServer(t, rpc.BorrowRequests(), pass, rpc.InterceptServerStreams(
		func(ctx context.Context, _ *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) error {
			return next(ctx, s)
		}))
	stats := interop.StatsHandler(statsJournal{new(journal)})
	testpb.RegisterTestServiceServer(interop.Registrar(srv, stats), cases.NewTestServer())
	srv.SetFaults(rpctest.Faults{Loss: 0.01})
	client := must(rpc.NewClient(srv.Target("ud"), pass))
	defer client.Close()
	t.Run("ud", func(t *testing.T) { runCases(t, interop.ClientConn(client, stats)) })
	t.Run("http2", func(t *testing.T) { runCases(t, overHTTP2(t, interop.NewGRPCServer(srv.Server))) })
}

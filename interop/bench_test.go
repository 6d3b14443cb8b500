package interop_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc"
	cases "google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

// BenchmarkProtobufStubs is what a move buys with the stubs unchanged. Both ends
// are in one process.
func BenchmarkProtobufStubs(b *testing.B) {
	stock, srv := grpc.NewServer(), rpctest.NewServer(b, rpc.BorrowRequests())
	testpb.RegisterTestServiceServer(stock, cases.NewTestServer())
	testpb.RegisterTestServiceServer(interop.Registrar(srv), cases.NewTestServer())
	http2 := overHTTP2(b, stock)
	for _, way := range []string{"grpc", "rc", "ud", "tcp"} {
		for _, size := range []int{64, 1 << 20} {
			b.Run(fmt.Sprintf("%s/%d", way, size), func(b *testing.B) {
				var cc grpc.ClientConnInterface = http2
				if way != "grpc" {
					conn := srv.Dial(way)
					defer conn.Close()
					cc = interop.ClientConn(conn)
				}
				client, req := testpb.NewTestServiceClient(cc), &testpb.SimpleRequest{Payload: &testpb.Payload{Body: make([]byte, size)}}
				must(client.UnaryCall(b.Context(), req)) // gRPC connects now
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					must(client.UnaryCall(b.Context(), req))
				}
			})
		}
	}
}

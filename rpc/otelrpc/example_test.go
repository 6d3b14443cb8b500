package otelrpc_test

import (
	"context"
	"fmt"
	"net"

	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
)

func Example() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	// After otel.SetTracerProvider, this option would not be needed.
	traces := otelrpc.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans)))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	server := rpc.NewServer(otelrpc.Server(traces))
	defer server.Close()
	kv.RegisterStoreServer(server, kv.UnimplementedStoreServer{})
	go func() { _ = server.Serve(listener) }()

	conn, err := rpc.Dial(ctx, listener.Addr().String(), otelrpc.Client(traces))
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	_, _ = kv.NewStoreClient(conn).Get(ctx, &kv.Key{Key: "a"})

	for _, span := range spans.Started() {
		fmt.Println(span.SpanKind(), span.Name(), "has a parent:", span.Parent().IsValid())
	}
	// Output:
	// client kv.Store/Get has a parent: false
	// server kv.Store/Get has a parent: true
}

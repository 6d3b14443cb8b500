// Tracing makes one call through a proxy to a store, and exports its trace.
//
// The spans go to standard output, or by OTLP if OTEL_EXPORTER_OTLP_ENDPOINT or
// OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is set:
//
//	OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 OTEL_SERVICE_NAME=demo tracing
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "tracing:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	exporter, err := newExporter(ctx, out)
	if err != nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	defer func() { err = errors.Join(err, provider.ForceFlush(ctx), provider.Shutdown(ctx)) }()
	// After otel.SetTracerProvider, this option would not be needed.
	traces := otelrpc.WithTracerProvider(provider)

	back, stopStore, err := start(store{}, traces)
	if err != nil {
		return err
	}
	defer stopStore()
	front, stopProxy, err := start(proxy{next: back}, traces)
	if err != nil {
		return err
	}
	defer stopProxy()

	ctx, span := provider.Tracer("example").Start(ctx, "save")
	defer span.End()
	_, err = front.Put(ctx, &kv.PutRequest{Key: "a", Value: make([]byte, 1<<20)})
	return err
}

// start serves service on loopback, and returns a client of it.
func start(service kv.StoreServer, traces otelrpc.Option) (_ *kv.StoreClient, stop func(), _ error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	client, err := rpc.NewClient(l.Addr().String(), otelrpc.Client(traces))
	if err != nil {
		return nil, nil, errors.Join(err, l.Close())
	}
	srv := rpc.NewServer(otelrpc.Server(traces))
	kv.RegisterStoreServer(srv, service)
	go srv.Serve(l) //nolint:errcheck // calls fail if it does
	return kv.NewStoreClient(client), func() { _, _ = client.Close(), srv.Close() }, nil
}

type store struct{ kv.UnimplementedStoreServer }

func (store) Put(context.Context, kv.PutRequestView) (*kv.PutReply, error) {
	return &kv.PutReply{Version: 1}, nil
}

type proxy struct {
	kv.UnimplementedStoreServer
	next *kv.StoreClient
}

// Put continues the trace just by passing its context on.
func (p proxy) Put(ctx context.Context, req kv.PutRequestView) (*kv.PutReply, error) {
	reply, err := p.next.Put(ctx, req)
	return reply.Forward(), err
}

// Metrics keeps calling a store whose handler is slow, and shows that in two ways: to Prometheus
// at /metrics, and on a page at /debug/verbatim/.
//
//	metrics [-http localhost:6060]
//	verbatim diagnose localhost:6060
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/verbatim-rpc/verbatim/examples/kvstore/kv"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/debug"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
)

func main() {
	address := flag.String("http", "localhost:6060", "the `address` of the pages")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	pages, err := net.Listen("tcp", *address)
	if err == nil {
		fmt.Printf("see http://%v/metrics and http://%[1]v/debug/verbatim/\n", pages.Addr())
		err = run(ctx, pages)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "metrics:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, pages net.Listener) error {
	defer pages.Close()
	exporter, err := prometheus.New()
	if err != nil {
		return err
	}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.Handler())
	mux.Handle("/debug/verbatim/", debug.Handler())
	go http.Serve(pages, mux) //nolint:errcheck // it ends with the listener

	calls, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	srv := rpc.NewServer(otelrpc.Server())
	kv.RegisterStoreServer(srv, slowStore{})
	go srv.Serve(calls) //nolint:errcheck // calls fail if it does
	defer srv.Close()

	client, err := rpc.NewClient(calls.Addr().String(), otelrpc.Client())
	if err != nil {
		return err
	}
	defer client.Close()
	for request := (&kv.PutRequest{Key: "a", Value: make([]byte, 64<<10)}); err == nil; {
		_, err = kv.NewStoreClient(client).Put(ctx, request)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type slowStore struct{ kv.UnimplementedStoreServer }

func (slowStore) Put(context.Context, kv.PutRequestView) (*kv.PutReply, error) {
	time.Sleep(30 * time.Millisecond)
	return &kv.PutReply{Version: 1}, nil
}

package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// The root, and a client's and a server's span for each of two hops.
const wantSpans = 5

// isolate keeps a developer's own settings, and so their collector, out of a test.
func isolate(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "") // it is restored afterwards
			_ = os.Unsetenv(name)
		}
	}
}

func TestPrintsOneTrace(t *testing.T) {
	isolate(t)
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	spansByTrace := map[string]int{}
	var span struct{ SpanContext struct{ TraceID string } }
	for decoder := json.NewDecoder(strings.NewReader(out.String())); decoder.Decode(&span) == nil; {
		spansByTrace[span.SpanContext.TraceID]++
	}
	if len(spansByTrace) != 1 || spansByTrace[span.SpanContext.TraceID] != wantSpans {
		t.Errorf("got these numbers of spans by trace: %v", spansByTrace)
	}
}

// A collector counts the spans that it is sent, by either protocol.
type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	spans atomic.Int64
}

func (c *collector) Export(_ context.Context, req *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	for _, resource := range req.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			c.spans.Add(int64(len(scope.GetSpans())))
		}
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req collectorpb.ExportTraceServiceRequest
	if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &req) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = c.Export(r.Context(), &req)
}

func TestExportsByOTLP(t *testing.T) {
	isolate(t)
	c := new(collector)
	overHTTP := httptest.NewServer(c)
	defer overHTTP.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	overGRPC := grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(overGRPC, c)
	go overGRPC.Serve(l) //nolint:errcheck // the export fails if it does
	defer overGRPC.Stop()

	for protocol, endpoint := range map[string]string{"http/protobuf": overHTTP.URL, "grpc": "http://" + l.Addr().String()} {
		t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
		var out strings.Builder
		err := run(t.Context(), &out)
		if n := c.spans.Swap(0); err != nil || n != wantSpans || out.Len() > 0 {
			t.Errorf("%s: %d spans were collected and %d bytes printed, with the error %v", protocol, n, out.Len(), err)
		}
	}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "pigeon")
	if err := run(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "pigeon") {
		t.Errorf("an unknown protocol gave %v", err)
	}
}

package otelrpc_test

import (
	"context"
	"net"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// namedServers samples only the spans that name their server from the start.
type namedServers struct{ sdktrace.Sampler }

func (s namedServers) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if !has(p.Attributes, "server.address=") {
		return sdktrace.SamplingResult{Decision: sdktrace.Drop}
	}
	return s.Sampler.ShouldSample(p)
}

func TestServerAddress(t *testing.T) {
	r := newRig(t, sdktrace.WithSampler(namedServers{sdktrace.AlwaysSample()}))
	srv := r.serve(succeed)
	_, port, _ := net.SplitHostPort(srv.Addr())
	option := otelrpc.Client(r.options...) // each client that has it names its own target
	named := must(rpc.Dial(r.ctx, "tcp://localhost:"+port, option))
	defer named.Close()
	must(testsvc.NewNotesClient(named).Unary(r.ctx, nil))
	spans := r.chain(2)
	for i, end := range []struct{ metric, host string }{{"rpc.client.call.duration", "localhost"}, {"rpc.server.call.duration", "127.0.0.1"}} {
		want := []string{"server.address=" + end.host, "server.port=" + port}
		wantAttributes(t, spans[i].Attributes, append(want, "network.peer.address=127.0.0.1")...)
		if n := r.metric(end.metric, want...); n != 1 {
			t.Errorf("%s has %v calls with %q", end.metric, n, want)
		}
	}

	// These calls reach nobody.
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	list := "localhost:" + port + "," + srv.Addr()
	for target, want := range map[string]string{"UD://[::1%25lo]:" + port + "/?cc=none": "::1%lo", "tcp://" + list: list} {
		client := must(rpc.NewClient(target, option))
		_, _ = testsvc.NewNotesClient(client).Unary(ended, nil)
		_ = client.Close()
		attributes := r.chain(1)[0].Attributes
		wantAttributes(t, attributes, "server.address="+want, "error.type=")
		if has(attributes, "server.port="+port) == (want == list) {
			t.Errorf("%s has the attributes %v", target, attributes)
		}
	}
}

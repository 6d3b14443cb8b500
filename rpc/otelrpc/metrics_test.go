package otelrpc_test

import (
	"path/filepath"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// metric sums the points that have the attributes. A histogram gives its count.
func (r *rig) metric(name string, attributes ...string) (sum float64) {
	r.t.Helper()
	var collected metricdata.ResourceMetrics
	if err := r.reader.Collect(r.ctx, &collected); err != nil {
		r.t.Fatal(err)
	}
	add := func(set attribute.Set, value float64) {
		if has(set.ToSlice(), attributes...) {
			sum += value
		}
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name != name {
			continue
		}
		var whole []metricdata.DataPoint[int64]
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			whole = data.DataPoints
		case metricdata.Gauge[int64]:
			whole = data.DataPoints
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Count))
			}
		}
		for _, p := range whole {
			add(p.Attributes, float64(p.Value))
		}
	}
	return sum
}

func TestAConnectionsLastCountsAreKept(t *testing.T) {
	for _, transport := range []string{"rc", "ud"} {
		r := newRig(t, sdktrace.WithSampler(sdktrace.NeverSample()))
		conn := r.serve(succeed).Dial(transport, otelrpc.Client(r.options...))
		must(testsvc.NewNotesClient(conn).Unary(r.ctx, &note{Data: make([]byte, 512<<10)}))
		sent := conn.Stats().Packets
		_ = conn.Close()
		if after := conn.Stats().Packets; after < sent {
			t.Errorf("%s: the count fell from %d to %d", transport, sent, after)
		}
		r.eventually("the connections are forgotten", func() bool { return r.metric("verbatim.connections") == 0 })
		if n := r.metric("verbatim.packets", "verbatim.side=client"); sent == 0 || n < float64(sent) {
			t.Errorf("%s sent %d packets, and %v were counted", transport, sent, n)
		}
	}
}

func TestMetricsNeedNoSpans(t *testing.T) {
	r := newRig(t, sdktrace.WithSampler(sdktrace.NeverSample()))
	srv := r.serve(succeed)
	conns := []*rpc.Conn{srv.Dial("ud", otelrpc.Client(r.options...)), srv.Dial("ud", otelrpc.Client(r.options...))}
	srv.SetFaults(rpctest.Faults{Loss: 0.1})
	var lease rpc.Lease
	defer lease.Release()
	var resent uint64
	for _, conn := range conns {
		must(testsvc.NewNotesClient(conn).Unary(r.ctx, &note{Data: make([]byte, 512<<10)}, rpc.Borrow(&lease)))
		resent += conn.Stats().Retransmissions
	}
	const client = "verbatim.side=client"
	for name, attributes := range map[string][]string{
		"rpc.client.call.duration": {"rpc.system.name=verbatim", "rpc.method=testsvc.Notes/Unary", "rpc.status_code=OK"},
		"rpc.server.call.duration": {"rpc.system.name=verbatim", "rpc.method=testsvc.Notes/Unary", "rpc.status_code=OK"},
		"verbatim.connections":     {client, "verbatim.transport=ud", "verbatim.device=soft"},
	} {
		if n := r.metric(name, attributes...); n != 2 {
			t.Errorf("%s is %v, want 2", name, n)
		}
	}
	for name, attribute := range map[string]string{
		"verbatim.rtt": client, "verbatim.window": "network.peer.address=127.0.0.1", "verbatim.packets": client, "verbatim.pool.used": "verbatim.pool=heap",
	} {
		if n := r.metric(name, attribute); n <= 0 {
			t.Errorf("%s is %v", name, n)
		}
	}

	// Totals count each packet once, and outlast their connections.
	var most uint64
	n := r.metric("verbatim.retransmissions", client)
	for _, conn := range conns {
		most += conn.Stats().Retransmissions
		_ = conn.Close()
	}
	if resent == 0 || n < float64(resent) || n > float64(most) {
		t.Errorf("%v retransmissions were counted, want %d to %d", n, resent, most)
	}
	r.eventually("the connections are forgotten", func() bool { return r.metric("verbatim.connections") == 0 })
	if after := r.metric("verbatim.retransmissions", client); after < n {
		t.Errorf("the count fell from %v to %v", n, after)
	}
}

// It needs an RDMA device, as a guest of "verbatim rxe run" has.
func TestDevicePortCounters(t *testing.T) {
	files := must(filepath.Glob("/sys/class/infiniband/*/ports/*/*counters/*"))
	if len(files) == 0 {
		t.Skip("this machine has no RDMA device")
	}
	r := newRig(t)
	otelrpc.Client(r.options...)
	var collected metricdata.ResourceMetrics
	if err := r.reader.Collect(r.ctx, &collected); err != nil {
		t.Fatal(err)
	}
	found := 0
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name != "verbatim.port.counter" {
			continue
		}
		for _, p := range m.Data.(metricdata.Sum[int64]).DataPoints {
			value := func(key attribute.Key) string { v, _ := p.Attributes.Value(key); return v.String() }
			pattern := filepath.Join("/sys/class/infiniband", value("verbatim.device"), "ports", value("verbatim.port"), "*counters", value("verbatim.counter"))
			found++
			if len(must(filepath.Glob(pattern))) == 0 {
				t.Errorf("there is no %s", pattern)
			}
		}
	}
	if found < len(files)/2 {
		t.Errorf("%d counters were reported, of %d files", found, len(files))
	}
}

func BenchmarkCall(b *testing.B) {
	for _, c := range []struct {
		name    string
		sampler sdktrace.Sampler
	}{{"off", nil}, {"unsampled", sdktrace.NeverSample()}, {"sampled", sdktrace.AlwaysSample()}} {
		b.Run(c.name, func(b *testing.B) {
			var serve []rpc.ServerOption
			var dial []rpc.DialOption
			if c.sampler != nil {
				traces := otelrpc.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSampler(c.sampler), sdktrace.WithSyncer(tracetest.NewNoopExporter())))
				serve, dial = append(serve, otelrpc.Server(traces)), append(dial, otelrpc.Client(traces))
			}
			srv := rpctest.NewServer(b, serve...)
			testsvc.RegisterNotesServer(srv, notes{succeed})
			client := testsvc.NewNotesClient(srv.Dial("rc", dial...))
			b.ReportAllocs()
			for b.Loop() {
				must(client.Unary(b.Context(), nil))
			}
		})
	}
}

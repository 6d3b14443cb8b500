package otelrpc

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/rpcconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// durationBounds, in seconds, start lower than the conventions' own, in whose first
// bucket nearly every call would fall.
var durationBounds = metric.WithExplicitBucketBoundaries(
	5e-6, 10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

func newDuration(meter metric.Meter, kind trace.SpanKind) metric.Float64Histogram {
	var convention interface {
		Name() string
		Unit() string
		Description() string
	} = rpcconv.ClientCallDuration{}
	if kind == trace.SpanKindServer {
		convention = rpcconv.ServerCallDuration{}
	}
	return usable(meter.Float64Histogram(convention.Name(),
		metric.WithUnit(convention.Unit()), metric.WithDescription(convention.Description()), durationBounds))
}

// usable reports an error as OpenTelemetry's own packages do. The instrument works
// all the same, or does nothing.
func usable[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

// gauges are the instruments that are read when metrics are collected.
type gauges struct {
	counters                   [len(counters)]metric.Int64ObservableCounter
	connections                metric.Int64ObservableUpDownCounter
	rtt                        metric.Float64ObservableGauge
	window, poolUsed, poolSize metric.Int64ObservableGauge
	ports                      metric.Int64ObservableCounter
}

func (ls *links) register(meter metric.Meter) {
	unit, about := metric.WithUnit, metric.WithDescription
	ls.fallbacks = usable(meter.Int64Counter("verbatim.fallbacks", unit("{fallback}"), about("Better ways to connect that did not work.")))
	g := &gauges{
		connections: usable(meter.Int64ObservableUpDownCounter("verbatim.connections", unit("{connection}"), about("Open connections that have carried a call."))),
		rtt:         usable(meter.Float64ObservableGauge("verbatim.rtt", unit("s"), about("The longest smoothed round trip to a peer."))),
		window:      usable(meter.Int64ObservableGauge("verbatim.window", unit("By"), about("The smallest congestion window toward a peer."))),
		poolUsed:    usable(meter.Int64ObservableGauge("verbatim.pool.used", unit("By"), about("Pool memory in use."))),
		poolSize:    usable(meter.Int64ObservableGauge("verbatim.pool.size", unit("By"), about("Memory that is registered with a device."))),
		ports:       usable(meter.Int64ObservableCounter("verbatim.port.counter", about("A counter of an RDMA port, as its driver keeps it."))),
	}
	instruments := []metric.Observable{g.connections, g.rtt, g.window, g.poolUsed, g.poolSize, g.ports}
	for i, c := range counters {
		g.counters[i] = usable(meter.Int64ObservableCounter(c.name, unit(c.unit), about(c.description)))
		instruments = append(instruments, g.counters[i])
	}
	usable(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		g.observe(o, ls.survey())
		return nil
	}, instruments...))
}

func (g *gauges) observe(o metric.Observer, s survey) {
	for way, total := range s.totals {
		o.ObserveInt64(g.connections, s.connections[way], metric.WithAttributeSet(way))
		for i, n := range total {
			o.ObserveInt64(g.counters[i], int64(n), metric.WithAttributeSet(way))
		}
	}
	for path, stats := range s.paths {
		o.ObserveFloat64(g.rtt, stats.RTT.Seconds(), metric.WithAttributeSet(path))
		o.ObserveInt64(g.window, int64(stats.Window), metric.WithAttributeSet(path))
	}

	const keyPool = attribute.Key("verbatim.pool")
	o.ObserveInt64(g.poolUsed, mem.Held(), metric.WithAttributes(keyPool.String("heap")))
	for device, stats := range s.devices {
		pool := metric.WithAttributes(keyPool.String("registered"), keyDevice.String(device))
		o.ObserveInt64(g.poolUsed, int64(stats.RegisteredHeld), pool)
		o.ObserveInt64(g.poolSize, int64(stats.Registered), pool)
	}
	for _, c := range readPorts() {
		o.ObserveInt64(g.ports, int64(c.value),
			metric.WithAttributes(keyDevice.String(c.device), attribute.Int("verbatim.port", c.port), attribute.String("verbatim.counter", c.name)))
	}
}

// A portCounter is one counter of one port of an RDMA device.
type portCounter struct {
	device, name string
	port         int
	value        uint64
}

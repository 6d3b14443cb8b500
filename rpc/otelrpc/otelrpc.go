// Package otelrpc traces and measures calls with OpenTelemetry.
//
//	srv := rpc.NewServer(otelrpc.Server())
//	client, err := rpc.NewClient(target, otelrpc.Client())
//
// Each call has a span at either end, named and described by the semantic
// conventions for RPC. The trace's context travels as metadata, so it reaches every
// member of a group, and crosses a hop to or from a gRPC service that has otelgrpc.
// Events on a span tell of retransmission, congestion and fallback on the call's
// connections.
//
// Calls without these options pay nothing for this package.
package otelrpc

import (
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/rpc"
)

const scope = "github.com/verbatim-rpc/verbatim/rpc/otelrpc"

// Client instruments a client's calls. It adds interceptors, so its spans cover
// those of later options.
func Client(opts ...Option) rpc.DialOption {
	e := newEnd(trace.SpanKindClient, opts)
	return rpc.DialOptions(func(settings *rpc.Settings) []rpc.DialOption {
		c := &client{e, sync.OnceValue(func() []attribute.KeyValue { return serverAttributes(settings.Addresses...) })}
		return []rpc.DialOption{rpc.InterceptUnary(c.unary), rpc.InterceptClientStreams(c.stream), rpc.ObserveGroups(e.links.groups.add)}
	})
}

// Server instruments a server's calls. It adds interceptors, so its spans cover
// those of later options.
func Server(opts ...Option) rpc.ServerOption {
	e := newEnd(trace.SpanKindServer, opts)
	return rpc.ServerOptions(rpc.TimeCalls(), rpc.InterceptUnary(e.unaryServer), rpc.InterceptServerStreams(e.streamServer))
}

// An Option configures [Client] or [Server].
type Option func(*config)

type config struct {
	traces     trace.TracerProvider
	metrics    metric.MeterProvider
	propagator propagation.TextMapPropagator
}

// WithTracerProvider replaces the global provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.traces = p } }

// WithMeterProvider replaces the global provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.metrics = p } }

// WithPropagators replaces the global propagator or, while the program has not set
// that, W3C's trace context and baggage.
func WithPropagators(p propagation.TextMapPropagator) Option {
	return func(c *config) { c.propagator = p }
}

// An end is the instruments of a client or of a server.
type end struct {
	kind                    trace.SpanKind
	tracer                  trace.Tracer
	propagator              propagation.TextMapPropagator
	duration, stageDuration metric.Float64Histogram
	links                   *links
}

func newEnd(kind trace.SpanKind, opts []Option) *end {
	c := config{traces: otel.GetTracerProvider(), metrics: otel.GetMeterProvider(), propagator: newGlobalPropagator()}
	for _, opt := range opts {
		opt(&c)
	}
	meter := c.metrics.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	return &end{
		kind: kind, tracer: c.traces.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), propagator: c.propagator,
		duration: newDuration(meter, kind), links: linksOf(meter),
		stageDuration: usable(meter.Float64Histogram("verbatim.stage.duration",
			metric.WithUnit("s"), metric.WithDescription("The time that calls spend in each stage."), durationBounds)),
	}
}

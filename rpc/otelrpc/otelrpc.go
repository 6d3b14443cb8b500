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

// Client gives each of a client's calls a span and measures it, and measures the client's connections
// and groups. It is an option of [rpc.Dial], [rpc.NewClient], [rpc.DialGroup] and interop.Caller.
// It adds interceptors, so its spans cover those of later options.
//
// A stream's span lasts until the stream has been read to its end, or its context ends. A span that
// is not sampled still costs its context and its metadata. One that is recorded also reads the
// statistics of its connection twice.
func Client(opts ...Option) rpc.DialOption {
	e := newEnd(trace.SpanKindClient, opts)
	return rpc.DialOptions(func(settings *rpc.Settings) []rpc.DialOption {
		c := &client{e, sync.OnceValue(func() []attribute.KeyValue { return serverAttributes(settings.Addresses...) })}
		return []rpc.DialOption{rpc.InterceptUnary(c.unary), rpc.InterceptClientStreams(c.stream), rpc.ObserveGroups(e.links.groups.add)}
	})
}

// Server gives each of a server's calls a span and measures it, and measures the server's connections
// and its quota. It adds interceptors, so its spans cover those of later options.
//
// A span starts when the request arrives, and so includes any wait for memory. It ends when the reply
// has been encoded, with the status that the client is sent, so it shows a reply that was too large.
// A call that is refused before the interceptors, such as one of an unknown method, has no span.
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

// WithPropagators sets how the trace's context travels in metadata. The default is the global
// propagator at the time of each call. Until the program has set that, it is W3C's trace context
// and baggage, or those of the two that OTEL_PROPAGATORS names.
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

package otelrpc

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
)

var system = semconv.RPCSystemNameKey.String("verbatim")

// A call is the span and the measurement of one call, at one end.
type call struct {
	end    *end
	ctx    context.Context
	span   trace.Span
	began  time.Time
	method *method
	// times is a client's.
	times func() rpc.Times
	// identity is what is known from the start, for samplers to see.
	identity []attribute.KeyValue

	mu       sync.Mutex
	finished bool
	// uses is kept only for a span that is recorded: reading Stats interrupts the
	// connection's engine.
	uses []use
}

// A use is a connection that carries a call, and its statistics beforehand.
type use struct {
	link   *link
	before transports.Stats
}

// start begins a call that has already waited for so long.
func (e *end) start(ctx context.Context, m *rpc.Method, server []attribute.KeyValue, waited time.Duration) (context.Context, *call) {
	name := strings.TrimPrefix(m.Name, "/")
	c := &call{
		end: e, began: time.Now().Add(-waited), method: e.links.method(name, e.kind),
		identity: slices.Concat([]attribute.KeyValue{system, semconv.RPCMethod(name)}, server),
	}
	c.method.inFlight.Add(1)
	c.ctx, c.span = e.tracer.Start(ctx, name, trace.WithSpanKind(e.kind), trace.WithAttributes(c.identity...), trace.WithTimestamp(c.began))
	return c.ctx, c
}

// carriedBy notes a path of the call.
func (c *call) carriedBy(conn rpc.Path) {
	l := c.end.links.find(conn, c.end.kind)
	if !c.span.IsRecording() {
		return
	}
	before := conn.Stats()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished && !slices.ContainsFunc(c.uses, func(u use) bool { return u.link == l }) {
		c.uses = append(c.uses, use{l, before})
	}
}

// finish ends the span, unless that has been done.
func (c *call) finish(err error) {
	c.mu.Lock()
	again := c.finished
	c.finished = true
	c.mu.Unlock()
	if again {
		return
	}
	c.method.inFlight.Add(-1)
	took := time.Since(c.began)
	c.reportStages(c.split(took))
	s, isStatus := status.FromError(err)
	if !isStatus {
		s = status.FromContextError(err)
	}
	name, known := code.Code_name[int32(s.Code())]
	if !known {
		name = code.Code_UNKNOWN.String() // a peer must not choose our attributes' values
	}
	attributes := []attribute.KeyValue{semconv.RPCStatusCodeKey.String(name)}
	if err != nil && (c.end.kind == trace.SpanKindClient || !known || isServerFault(s.Code())) {
		attributes = append(attributes, semconv.ErrorTypeKey.String(name))
		// An exporter of protobuf would drop the span's whole batch for a stray byte.
		c.span.SetStatus(otelcodes.Error, strings.ToValidUTF8(s.Message(), "\uFFFD"))
	}
	c.span.SetAttributes(attributes...)
	if len(c.uses) == 1 { // of several, none speaks for the call
		c.span.SetAttributes(c.uses[0].link.description...)
	}
	for _, u := range c.uses {
		u.addEvents(c.span)
	}
	if c.end.duration.Enabled(c.ctx) {
		c.end.duration.Record(c.ctx, took.Seconds(), metric.WithAttributes(slices.Concat(c.identity, attributes)...))
	}
	c.span.End()
}

func (c *call) split(took time.Duration) rpc.Times {
	if c.times != nil {
		return c.times()
	}
	if times, ok := rpc.ServerTimes(c.ctx); ok {
		return times
	}
	return rpc.Times{Handler: took} // a group call's span starts with its handler
}

func isServerFault(c codes.Code) bool {
	switch c {
	case codes.Unknown, codes.DeadlineExceeded, codes.Unimplemented, codes.Internal, codes.Unavailable, codes.DataLoss:
		return true
	}
	return false
}

// addEvents tells of what happened to the connection while it carried the call.
func (u use) addEvents(span trace.Span) {
	event := func(name string, attributes ...attribute.KeyValue) {
		span.AddEvent(name, trace.WithAttributes(append(attributes, peerAttributes(u.link.info)...)...))
	}
	for _, skip := range u.link.info.Skipped {
		event("verbatim.fallback", append(wayAttributes(skip.Transport, skip.Device), attribute.String("verbatim.cause", skip.Cause.Error()))...)
	}
	after := u.link.sample()
	grown := countsOf(after).since(countsOf(u.before))
	rtt, window := attribute.Float64("verbatim.rtt", after.RTT.Seconds()), attribute.Int64("verbatim.window", int64(after.Window))
	if grown[retransmissions]+grown[timeouts] > 0 {
		event("verbatim.retransmission", grown.attribute(retransmissions), grown.attribute(timeouts), rtt, window)
	}
	if grown[marks]+grown[trims] > 0 {
		event("verbatim.congestion", grown.attribute(marks), grown.attribute(trims), rtt, window)
	}
}

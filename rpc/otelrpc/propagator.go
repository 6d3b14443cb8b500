package otelrpc

import (
	"context"
	"os"
	"reflect"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
)

// A globalPropagator is the program's propagator at the time of each call, or
// standard while the program has set none.
type globalPropagator struct{ standard propagation.TextMapPropagator }

func newGlobalPropagator() globalPropagator {
	var standard []propagation.TextMapPropagator
	names := strings.ToLower(os.Getenv("OTEL_PROPAGATORS"))
	if names == "" || strings.Contains(names, "tracecontext") {
		standard = append(standard, propagation.TraceContext{})
	}
	if names == "" || strings.Contains(names, "baggage") {
		standard = append(standard, propagation.Baggage{})
	}
	return globalPropagator{propagation.NewCompositeTextMapPropagator(standard...)}
}

func (g globalPropagator) current() propagation.TextMapPropagator {
	// Only its type tells OpenTelemetry's placeholder from a propagator that was set to
	// carry nothing. Should the type move, nothing is sent.
	p := otel.GetTextMapPropagator()
	t := reflect.TypeOf(p)
	if t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global" && len(p.Fields()) == 0 {
		return g.standard
	}
	return p
}

func (g globalPropagator) Inject(ctx context.Context, c propagation.TextMapCarrier) {
	g.current().Inject(ctx, c)
}

func (g globalPropagator) Extract(ctx context.Context, c propagation.TextMapCarrier) context.Context {
	return g.current().Extract(ctx, c)
}

func (g globalPropagator) Fields() []string { return g.current().Fields() }

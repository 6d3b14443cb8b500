package collective

import (
	"context"
	"errors"
	"reflect"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/verbatim-rpc/verbatim/rpc/collective"

// A tracer makes spans once the program has a provider. Until then it allocates nothing, which
// OpenTelemetry's placeholder would.
type tracer struct {
	tracer      trace.Tracer
	placeholder reflect.Type
}

func newTracer(p trace.TracerProvider) tracer {
	if p != nil {
		return tracer{tracer: p.Tracer(scope)}
	}
	p = otel.GetTracerProvider()
	if t := reflect.TypeOf(p); t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global" {
		return tracer{placeholder: t}
	}
	return tracer{tracer: p.Tracer(scope)}
}

// start returns nil if there is no provider.
func (t *tracer) start(ctx context.Context, c *Comm, s *signature) trace.Span {
	if t.tracer == nil {
		if reflect.TypeOf(otel.GetTracerProvider()) == t.placeholder {
			return nil
		}
		t.tracer = otel.Tracer(scope)
	}
	_, span := t.tracer.Start(ctx, "collective/"+operationNames[s.operation])
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("verbatim.collective.job", c.roster.Name), attribute.Int("verbatim.collective.rank", c.rank),
			attribute.Int("verbatim.collective.ranks", c.size),
		)
	}
	return span
}

func endSpan(span trace.Span, r Record) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		attribute.Int64("verbatim.collective.number", int64(r.Number)),
		attribute.Int64("verbatim.collective.bytes", r.Bytes), attribute.Int64("verbatim.collective.sent", r.Sent),
	)
	if r.Algorithm != Auto {
		span.SetAttributes(attribute.Stringer("verbatim.collective.algorithm", r.Algorithm))
	}
	if e, ok := errors.AsType[*Error](r.Err); ok {
		span.SetAttributes(attribute.String("error.type", string(e.kind)), attribute.Int("verbatim.collective.failed_rank", e.Rank))
		span.SetStatus(codes.Error, e.Error())
	}
}

package otelrpc

import (
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/rpc"
)

var stageNames = [...]string{"connection", "credit", "quota", "network", "queue", "handler", "unanswered"}

func stagesOf(t rpc.Times) [len(stageNames)]time.Duration {
	return [...]time.Duration{t.Connection, t.Credit, t.Quota, t.Network, t.Queue, t.Handler, t.Unanswered}
}

// A method is what is worked out once for a method's calls on one side.
type method struct {
	attributes attribute.Set
	stages     [len(stageNames)][]metric.RecordOption
	inFlight   atomic.Int64
}

type methodKey struct {
	name string
	kind trace.SpanKind
}

func (ls *links) method(name string, kind trace.SpanKind) *method {
	if m, ok := ls.methods.Load(methodKey{name, kind}); ok {
		return m.(*method)
	}
	side, named := keySide.String(kind.String()), semconv.RPCMethod(name)
	m := &method{attributes: attribute.NewSet(side, named)}
	for i, stage := range stageNames {
		m.stages[i] = []metric.RecordOption{metric.WithAttributes(side, named, attribute.String("verbatim.stage", stage))}
	}
	// Where a handler takes any method, as a proxy's does, clients choose the names.
	const mostMethods = 10_000
	if ls.methodCount.Add(1) > mostMethods {
		return m
	}
	known, _ := ls.methods.LoadOrStore(methodKey{name, kind}, m)
	return known.(*method)
}

var stageKeys = func() (keys [len(stageNames)]attribute.Key) {
	for i, name := range stageNames {
		keys[i] = attribute.Key("verbatim.time." + name)
	}
	return keys
}()

// reportStages puts the stages that took any time on the span and into the histogram.
func (c *call) reportStages(times rpc.Times) {
	measured, recorded := c.end.stageDuration.Enabled(c.ctx), c.span.IsRecording()
	var attributes []attribute.KeyValue
	if recorded {
		attributes = make([]attribute.KeyValue, 0, len(stageNames))
	}
	for i, d := range stagesOf(times) {
		if d > 0 && measured {
			c.end.stageDuration.Record(c.ctx, d.Seconds(), c.method.stages[i]...)
		}
		if d > 0 && recorded {
			attributes = append(attributes, stageKeys[i].Float64(d.Seconds()))
		}
	}
	c.span.SetAttributes(attributes...)
}

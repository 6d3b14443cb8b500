package otelrpc

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// quotas adds up those of the open connections: for each server's port, and for all clients.
func (ls *links) quotas() map[attribute.Set]snapshot.Memory {
	seen, sums := make(map[*quota.Quota]bool), make(map[attribute.Set]snapshot.Memory)
	for _, value := range ls.open.Range {
		l := value.(*link)
		q := l.quota()
		if q == nil || seen[q] {
			continue
		}
		seen[q] = true
		attributes := []attribute.KeyValue{keySide.String(l.kind.String())}
		if l.kind == trace.SpanKindServer && len(l.local) > 1 {
			attributes = slices.Concat(attributes, l.local[1:]) // a server may have several addresses
		}
		key, usage := attribute.NewSet(attributes...), q.Usage()
		sum := sums[key]
		sum.Limit, sum.Used, sum.Waiting = sum.Limit+usage.Limit, sum.Used+usage.Used, sum.Waiting+usage.Waiting
		sums[key] = sum
	}
	return sums
}

// quota is nil for a group's feed.
func (l *link) quota() *quota.Quota {
	if observed, ok := l.Path.(*observe.Link); ok {
		if conn, ok := observed.Conn.(*core.Conn); ok {
			return conn.Quota()
		}
	}
	return nil
}

// registerLoad makes the gauges of calls in flight and of quotas.
func (ls *links) registerLoad(meter metric.Meter) {
	gauge := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		return usable(meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	calls := gauge("verbatim.calls", "{call}", "Calls in flight.")
	used := gauge("verbatim.quota.used", "By", "The part of rpc.MaxMemory that is in use.")
	limit := gauge("verbatim.quota.limit", "By", "The size of rpc.MaxMemory.")
	waiting := gauge("verbatim.quota.waiting", "{message}", "Messages that wait for room in rpc.MaxMemory.")
	usable(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, value := range ls.methods.Range {
			m := value.(*method)
			o.ObserveInt64(calls, m.inFlight.Load(), metric.WithAttributeSet(m.attributes))
		}
		for attributes, sum := range ls.quotas() {
			of := metric.WithAttributeSet(attributes)
			o.ObserveInt64(used, sum.Used, of)
			o.ObserveInt64(limit, sum.Limit, of)
			o.ObserveInt64(waiting, int64(sum.Waiting), of)
		}
		return nil
	}, calls, used, limit, waiting))
}

package interop

import (
	"context"

	"google.golang.org/grpc/stats"

	"github.com/verbatim-rpc/verbatim/internal/observe"
)

// An outcomeReporter tells package otelrpc how a call over HTTP/2 ended. gRPC may
// refuse a reply after every interceptor has returned.
type outcomeReporter struct{}

func (outcomeReporter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, observe.OutcomeKey{}, new(observe.Outcome))
}

func (outcomeReporter) HandleRPC(ctx context.Context, s stats.RPCStats) {
	if end, ok := s.(*stats.End); ok {
		ctx.Value(observe.OutcomeKey{}).(*observe.Outcome).Report(end.Error)
	}
}

func (outcomeReporter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (outcomeReporter) HandleConn(context.Context, stats.ConnStats) {}

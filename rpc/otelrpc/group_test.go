package otelrpc_test

import (
	"context"
	"slices"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func (r *rig) replicas(mode mcast.Mode) (*rpctest.Group, *testsvc.NotesGroupClient) {
	members := rpctest.NewGroup(r.t, 3, func(_ int, srv *rpc.Server) { testsvc.RegisterNotesServer(srv, notes{succeed}) }, otelrpc.Server(r.options...))
	return members, testsvc.NewNotesGroupClient(members.Dial("rc", rpc.GroupMode(mode), rpc.Patience(patience), otelrpc.Client(r.options...)))
}

// children waits for n spans, and returns a function that lists those below a span.
func (r *rig) children(n int) func(parent tracetest.SpanStub, kind trace.SpanKind, want int) []tracetest.SpanStub {
	r.eventually("the spans have ended", func() bool { return len(r.spans.GetSpans()) == n })
	spans := r.spans.GetSpans()
	return func(parent tracetest.SpanStub, kind trace.SpanKind, want int) []tracetest.SpanStub {
		r.t.Helper()
		below := slices.DeleteFunc(slices.Clone(spans), func(s tracetest.SpanStub) bool {
			return s.Parent.SpanID() != parent.SpanContext.SpanID() || s.SpanKind != kind || s.SpanContext.TraceID() != spans[0].SpanContext.TraceID()
		})
		if len(below) != want {
			r.t.Fatalf("%q has %d %v spans below it in the trace, want %d", parent.Name, len(below), kind, want)
		}
		return below
	}
}

func TestOneTraceOverAServerAndThreeReplicas(t *testing.T) {
	for _, mode := range []mcast.Mode{mcast.Switched, mcast.Multicast, mcast.FanOut} {
		t.Run(string(mode), func(t *testing.T) {
			r := newRig(t)
			members, replicas := r.replicas(mode)
			members.SetFaults(rpctest.Faults{Loss: 0.05})
			client := r.dial(r.serve(func(ctx context.Context) error {
				_, err := replicas.Unary(ctx, &note{Data: make([]byte, 1<<20)}) // some 250 packets for each
				return err
			}), "rc")
			must(client.Unary(r.ctx, nil))

			below := r.children(6)
			front := below(below(tracetest.SpanStub{}, trace.SpanKindClient, 1)[0], trace.SpanKindServer, 1)[0]
			groupCall := below(front, trace.SpanKindClient, 1)[0]
			below(groupCall, trace.SpanKindServer, 3)
			if e, ok := event(groupCall, "verbatim.retransmission"); !ok || has(e.Attributes, "verbatim.retransmissions=0") {
				t.Errorf("the group call's events are %v", groupCall.Events)
			}
		})
	}
}

func TestAGroupsFallback(t *testing.T) {
	r := newRig(t)
	members, replicas := r.replicas(mcast.Switched)
	members.KillSwitch()
	must(replicas.Unary(r.ctx, nil))
	events := r.children(4)(tracetest.SpanStub{}, trace.SpanKindClient, 1)[0].Events
	if !slices.ContainsFunc(events, func(e sdktrace.Event) bool {
		return e.Name == "verbatim.fallback" && has(e.Attributes, "verbatim.transport=switch", "verbatim.cause=")
	}) {
		t.Errorf("the events are %v", events)
	}
}

func TestMembersAreMetrics(t *testing.T) {
	r := newRig(t)
	members := rpctest.NewGroup(t, 3, func(_ int, srv *rpc.Server) { testsvc.RegisterNotesServer(srv, notes{succeed}) })
	g := members.Dial("rc", rpc.GroupName("log"), rpc.GroupMode(mcast.FanOut), rpc.Patience(patience), rpc.MaxLag(1<<20, patience), otelrpc.Client(r.options...))
	call := func(size int) {
		must(testsvc.NewNotesGroupClient(g).Unary(r.ctx, &note{Data: make([]byte, size)}, rpc.Quorum(2)))
	}
	ofLast := func(name string, attributes ...string) float64 {
		return r.metric("verbatim.group.member."+name, append(attributes, "verbatim.group=log", "verbatim.member="+members.Targets("rc")[2])...)
	}
	if n := r.metric("verbatim.group.member.state", "verbatim.state=unicast"); n != 3 {
		t.Errorf("before any call, %v members are up", n)
	}
	members.Pause(2)
	call(1000)
	call(1000)
	if lag, held, evictions := ofLast("lag"), ofLast("held"), ofLast("evictions"); lag != 2 || held < 2000 || evictions != 0 {
		t.Errorf("the paused member lags by %v calls and %v bytes, after %v evictions", lag, held, evictions)
	}
	call(2 << 20)
	call(2 << 20)
	members.Resume(2)
	r.eventually("it is behind", func() bool { return ofLast("state", "verbatim.state=behind") == 1 })
	_ = g.Close()
	r.eventually("the group is forgotten", func() bool { return ofLast("state") == 0 })
	if n := ofLast("evictions"); n != 1 {
		t.Errorf("%v evictions were counted", n)
	}
}

package otelrpc_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func stage(span tracetest.SpanStub, name string) time.Duration {
	set := attribute.NewSet(span.Attributes...)
	value, _ := set.Value(attribute.Key("verbatim.time." + name))
	return time.Duration(value.AsFloat64() * float64(time.Second))
}

// least is the time for which hold prolongs whatever wait its caller has just seen to be under way.
const least = 5 * time.Millisecond

func hold() { <-time.After(least) }

func TestAWaitForTheQuotaShowsAtBothEnds(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	srv := r.serve(func(context.Context) error { <-release; return nil }, rpc.MaxMemory(1<<20))
	var calls sync.WaitGroup
	call := func(client *testsvc.NotesClient) {
		calls.Go(func() { must(client.Unary(r.ctx, &note{Data: make([]byte, 900<<10)})) })
	}
	call(testsvc.NewNotesClient(srv.Dial("tcp")))
	const server = "verbatim.side=server"
	r.eventually("a handler runs", func() bool { return r.metric("verbatim.calls", server, "rpc.method=testsvc.Notes/Unary") == 1 })
	call(r.dial(srv, "tcp"))
	r.eventually("a call waits", func() bool { return r.metric("verbatim.quota.waiting", server, "server.port=") == 1 })
	if used, limit := r.metric("verbatim.quota.used", server), r.metric("verbatim.quota.limit", server); used < 900<<10 || limit != 1<<20 {
		t.Errorf("%v bytes of %v are used", used, limit)
	}
	hold()
	close(release)
	calls.Wait()

	r.eventually("the spans have ended", func() bool { return len(r.spans.GetSpans()) == 3 })
	waited := 0
	for _, span := range r.spans.GetSpans() {
		if quota := stage(span, "quota"); quota >= least {
			waited++
			if took := span.EndTime.Sub(span.StartTime); took < quota || stage(span, "handler") <= 0 || stage(span, "network") <= 0 {
				t.Errorf("the %v's span of %v has %v", span.SpanKind, took, span.Attributes)
			}
		} else if stage(span, "handler") < least {
			t.Errorf("the first call has %v", span.Attributes)
		}
	}
	if counted := r.metric("verbatim.stage.duration", "verbatim.stage=quota"); waited != 2 || counted != 2 || r.metric("verbatim.calls") != 0 {
		t.Errorf("%d spans and %v measurements show the wait, and %v calls are in flight", waited, counted, r.metric("verbatim.calls"))
	}
}

func TestAClientLearnsTheHandlersTimeFromAnyServer(t *testing.T) {
	r := newRig(t)
	plain := rpctest.NewServer(t)
	testsvc.RegisterNotesServer(plain, notes{func(context.Context) error { hold(); return nil }})
	client := must(rpc.NewClient(plain.Target("ud"), otelrpc.Client(r.options...)))
	defer client.Close()
	must(testsvc.NewNotesClient(client).Unary(r.ctx, nil))
	span, sum := r.chain(1)[0], time.Duration(0)
	for _, name := range []string{"connection", "network", "queue", "handler"} {
		sum += stage(span, name)
		if stage(span, name) <= 0 {
			t.Errorf("no time was spent in %s", name)
		}
	}
	if stage(span, "handler") < least || stage(span, "unanswered") != 0 || sum > span.EndTime.Sub(span.StartTime) {
		t.Errorf("a span of %v has %v", span.EndTime.Sub(span.StartTime), span.Attributes)
	}
	if info, stats := client.Info()[plain.Addr()], client.Stats()[plain.Addr()]; info.Transport != "ud" || stats.Packets == 0 {
		t.Errorf("the client has %v and %v", client.Info(), client.Stats())
	}
}

func TestAWaitForTheQuotaOverHTTP2IsNotTheHandlers(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	srv := r.serve(func(context.Context) error { <-release; return nil }, rpc.MaxMemory(1<<20))
	l, stock := must(net.Listen("tcp", "127.0.0.1:0")), interop.NewGRPCServer(srv.Server)
	go stock.Serve(l) //nolint:errcheck // calls fail if it does
	defer stock.Stop()
	cc := must(grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	defer cc.Close()
	var calls sync.WaitGroup
	call := func(client *testsvc.NotesClient) {
		calls.Go(func() { must(client.Unary(r.ctx, &note{Data: make([]byte, 900<<10)})) })
	}
	call(testsvc.NewNotesClient(srv.Dial("tcp")))
	r.eventually("a handler runs", func() bool { return r.metric("verbatim.calls") == 1 })
	call(testsvc.NewNotesClient(interop.Caller(cc)))
	r.eventually("a call waits", func() bool { return r.metric("verbatim.quota.waiting") == 1 })
	hold()
	close(release)
	calls.Wait()

	r.eventually("the spans have ended", func() bool { return len(r.spans.GetSpans()) == 2 })
	spans := r.spans.GetSpans()
	span := spans[slices.IndexFunc(spans, func(s tracetest.SpanStub) bool { return has(s.Attributes, "verbatim.transport=grpc") })]
	if took := span.EndTime.Sub(span.StartTime); stage(span, "quota") < least || stage(span, "handler") > took-least {
		t.Errorf("a span of %v has %v", took, span.Attributes)
	}
}

func TestACancelledCallDoesNotBlameTheNetwork(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	client := r.dial(r.serve(func(ctx context.Context) error { cancel(); <-ctx.Done(); return nil }), "tcp")
	if _, err := client.Unary(ctx, nil); err == nil {
		t.Fatal("the call succeeded")
	}
	if span := r.chain(2)[0]; stage(span, "unanswered") <= 0 || stage(span, "network") != 0 {
		t.Errorf("got %v", span.Attributes)
	}
}

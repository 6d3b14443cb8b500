package otelrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
)

var methods = map[string]func(context.Context, *testsvc.NotesClient) error{
	"Unary":    func(ctx context.Context, c *testsvc.NotesClient) error { _, err := c.Unary(ctx, nil); return err },
	"Download": func(ctx context.Context, c *testsvc.NotesClient) error { return drain(must(c.Download(ctx, nil)).Recv) },
	"Upload": func(ctx context.Context, c *testsvc.NotesClient) error {
		_, err := must(c.Upload(ctx)).CloseAndRecv()
		return err
	},
	"Chat": func(ctx context.Context, c *testsvc.NotesClient) error {
		s := must(c.Chat(ctx))
		return errors.Join(s.CloseSend(), drain(s.Recv))
	},
}

func TestSpansOverEveryTransport(t *testing.T) {
	r := newRig(t)
	srv := r.serve(func(ctx context.Context) error {
		if got := fmt.Sprint(baggage.FromContext(ctx), metadata.ValueFromIncomingContext(ctx, "k")); got != "user=ada [v]" {
			return fmt.Errorf("the baggage and the metadata are %s", got)
		}
		return nil
	})
	_, port, _ := net.SplitHostPort(srv.Addr())
	ctx := baggage.ContextWithBaggage(metadata.AppendToOutgoingContext(r.ctx, "k", "v"), must(baggage.Parse("user=ada")))
	for _, transport := range []string{"rc", "ud", "tcp"} {
		client := r.dial(srv, transport)
		for method, call := range methods {
			if err := call(ctx, client); err != nil {
				t.Fatal(err)
			}
			for i, span := range r.chain(2) {
				name := "testsvc.Notes/" + method
				if got, want := fmt.Sprint(span.Name, " ", span.SpanKind, span.Status.Code), name+[]string{" client Unset", " server Unset"}[i]; got != want {
					t.Errorf("got %s, want %s", got, want)
				}
				wantAttributes(t, span.Attributes, "rpc.system.name=verbatim", "rpc.method="+name, "rpc.status_code=OK",
					"server.address=127.0.0.1", "server.port="+port, "network.peer.port=", "verbatim.transport="+transport)
			}
		}
	}
}

// One string that is not UTF-8 makes OTLP's exporters drop their whole batch.
func TestAStatusCannotSpoilTheExport(t *testing.T) {
	r := newRig(t)
	srv := r.serve(func(context.Context) error { return status.Error(codes.Internal, "no key \xff") })
	_, _ = r.dial(srv, "tcp").Unary(r.ctx, nil)
	for _, span := range r.chain(2) {
		if got := span.Status.Description; got != "no key \uFFFD" {
			t.Errorf("the %v's span has %q", span.SpanKind, got)
		}
	}
}

func TestFailures(t *testing.T) {
	for want, fail := range map[string]func(context.Context) error{
		"NOT_FOUND Error Unset": func(context.Context) error { return status.Error(codes.NotFound, "no") },
		"UNKNOWN Error Error":   func(context.Context) error { return status.Error(77, "no") },
		"INTERNAL Error Error":  func(context.Context) error { panic("no") },
	} {
		r := newRig(t)
		client := r.dial(r.serve(fail, rpc.Logger(slog.New(slog.DiscardHandler))), "tcp")
		var code string
		must(fmt.Sscan(want, &code))
		for method, call := range methods {
			err, spans := call(r.ctx, client), r.chain(2)
			if got := fmt.Sprint(code, " ", spans[0].Status.Code, spans[1].Status.Code); got != want || err == nil {
				t.Errorf("%s: got %s and %v, want %s", method, got, err, want)
			}
			wantAttributes(t, spans[0].Attributes, "rpc.status_code="+code, "error.type="+code)
			wantAttributes(t, spans[1].Attributes, "rpc.status_code="+code)
		}
	}
}

func TestAbandonedStreamEndsItsSpan(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	srv := r.serve(func(ctx context.Context) error { cancel(); <-ctx.Done(); return ctx.Err() })
	must(r.dial(srv, "rc").Download(ctx, nil))
	for _, span := range r.chain(2) {
		wantAttributes(t, span.Attributes, "rpc.status_code=CANCELLED")
	}
}

// event returns the span's first event of that name.
func event(span tracetest.SpanStub, name string) (sdktrace.Event, bool) {
	if i := slices.IndexFunc(span.Events, func(e sdktrace.Event) bool { return e.Name == name }); i >= 0 {
		return span.Events[i], true
	}
	return sdktrace.Event{}, false
}

func TestEventsUnderLossAndCongestion(t *testing.T) {
	for _, transport := range []string{"rc", "ud"} {
		for name, c := range map[string]struct {
			faults rpctest.Faults
			count  string
		}{
			"verbatim.retransmission": {rpctest.Faults{Loss: 0.1}, "verbatim.retransmissions"},
			"verbatim.congestion":     {rpctest.Faults{Mark: 1}, "verbatim.marks"},
		} {
			t.Run(transport+"/"+name, func(t *testing.T) {
				r := newRig(t)
				srv := r.serve(succeed)
				client := r.dial(srv, transport, rpc.Controller("dctcp", nil), rpc.Recovery("irn"))
				srv.SetFaults(c.faults)
				must(client.Unary(r.ctx, &note{Data: make([]byte, 1<<20)})) // some 250 packets
				span := r.chain(2)[0]
				e, ok := event(span, name)
				if !ok || has(e.Attributes, c.count+"=0") {
					t.Fatalf("the events are %v", span.Events)
				}
				wantAttributes(t, e.Attributes, c.count+"=", "verbatim.rtt=", "verbatim.window=", "network.peer.address=127.0.0.1")
				if _, ok := event(span, "verbatim.congestion"); ok && c.faults.Mark == 0 {
					t.Error("there is congestion, with no packet marked")
				}
			})
		}
	}
}

// unusable is a transport on a machine where it never works.
type unusable struct {
	transports.Transport
	name string
}

func (u unusable) Name() string { return u.name }

func (unusable) Dial(context.Context, *transports.Setup) (transports.Link, error) {
	return nil, errors.New("no luck")
}

func TestFallback(t *testing.T) {
	r := newRig(t)
	client := r.dial(r.serve(succeed), "auto", rpc.Transports(unusable{name: "shm"}, unusable{name: "rc"}))
	for range 2 {
		must(client.Unary(r.ctx, nil))
		span := r.chain(2)[0]
		wantAttributes(t, span.Attributes, "verbatim.transport=tcp")
		// The kernel may have resent a segment too, even on loopback.
		span.Events = slices.DeleteFunc(span.Events, func(e sdktrace.Event) bool { return e.Name != "verbatim.fallback" })
		if len(span.Events) != 2 {
			t.Fatalf("the events are %v", span.Events)
		}
		wantAttributes(t, span.Events[1].Attributes, "verbatim.transport=rc", "verbatim.device=verbs", "verbatim.cause=no luck")
	}
	if n := r.metric("verbatim.fallbacks", "verbatim.device=verbs"); n != 1 {
		t.Errorf("%v fallbacks were counted for one connection", n)
	}
}

// The trace goes from a stock client over HTTP/2 to a Verbatim server, from there
// over rc to another, and from there over HTTP/2 to a stock server.
func TestOneTraceAcrossGRPCHops(t *testing.T) {
	r := newRig(t)
	stock := []otelgrpc.Option{otelgrpc.WithTracerProvider(r.traces), otelgrpc.WithPropagators(propagation.TraceContext{})}
	overHTTP2 := func(s *grpc.Server, opts ...grpc.DialOption) *grpc.ClientConn {
		l := must(net.Listen("tcp", "127.0.0.1:0"))
		go s.Serve(l) //nolint:errcheck // calls fail if it does
		cc := must(grpc.NewClient("passthrough:///"+l.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...))
		t.Cleanup(func() { _ = cc.Close(); s.Stop() })
		return cc
	}
	calling := func(c *testsvc.NotesClient) func(context.Context) error {
		return func(ctx context.Context) error { return methods["Unary"](ctx, c) }
	}
	untraced := rpc.NewServer()
	testsvc.RegisterNotesServer(untraced, notes{succeed})
	last := overHTTP2(interop.NewGRPCServer(untraced, grpc.StatsHandler(otelgrpc.NewServerHandler(stock...))))
	middle := r.serve(calling(testsvc.NewNotesClient(interop.Caller(last, otelrpc.Client(r.options...)))))
	first := r.serve(calling(r.dial(middle, "rc")))
	cc := overHTTP2(interop.NewGRPCServer(first.Server), grpc.WithStatsHandler(otelgrpc.NewClientHandler(stock...)))
	must(testsvc.NewNotesClient(interop.Caller(cc)).Unary(r.ctx, nil))

	for i, span := range r.chain(6) {
		wantAttributes(t, span.Attributes, []string{
			"rpc.system.name=grpc", "verbatim.transport=grpc", "verbatim.transport=rc",
			"verbatim.transport=rc", "rpc.system.name=verbatim", "rpc.system.name=grpc",
		}[i])
	}

	t.Run("gRPC's stubs over rc", func(t *testing.T) {
		theirs, ours := rpctest.NewServer(t), rpctest.NewServer(t, otelrpc.Server(r.options...))
		healthpb.RegisterHealthServer(interop.Registrar(theirs, interop.StatsHandler(otelgrpc.NewServerHandler(stock...))), health.NewServer())
		healthpb.RegisterHealthServer(interop.Registrar(ours), health.NewServer())
		for _, cc := range []grpc.ClientConnInterface{
			interop.ClientConn(theirs.Dial("rc", otelrpc.Client(r.options...))),
			interop.ClientConn(ours.Dial("rc"), interop.StatsHandler(otelgrpc.NewClientHandler(stock...))),
		} {
			must(healthpb.NewHealthClient(cc).Check(r.ctx, &healthpb.HealthCheckRequest{}))
			for _, span := range r.chain(2) {
				wantAttributes(t, span.Attributes, "rpc.method=grpc.health.v1.Health/Check", "server.address=127.0.0.1")
			}
		}
	})
}

func TestOnlyTheGivenPropagatorsCarryContext(t *testing.T) {
	r := newRig(t)
	r.options = append(r.options, otelrpc.WithPropagators(propagation.Baggage{}))
	client := r.dial(r.serve(succeed), "tcp")
	must(client.Unary(r.ctx, nil))
	r.eventually("both spans have ended", func() bool { return len(r.spans.GetSpans()) == 2 })
	if spans := r.spans.GetSpans(); spans[0].SpanContext.TraceID() == spans[1].SpanContext.TraceID() {
		t.Error("the trace reached the server without its propagator")
	}
}

package otelrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// patience bounds every wait. Only a failing test takes that long.
const patience = 60 * time.Second

type (
	note = testsvc.Note
	view = testsvc.NoteView
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is an SDK that keeps what it is given.
type rig struct {
	t       *testing.T
	ctx     context.Context
	spans   *tracetest.InMemoryExporter
	traces  *sdktrace.TracerProvider
	reader  *sdkmetric.ManualReader
	options []otelrpc.Option
}

func newRig(t *testing.T, opts ...sdktrace.TracerProviderOption) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	r.traces = sdktrace.NewTracerProvider(append(opts, sdktrace.WithSyncer(r.spans))...)
	r.options = []otelrpc.Option{otelrpc.WithTracerProvider(r.traces), otelrpc.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)))}
	return r
}

// notes runs f in a call of any kind, after reading its requests.
type notes struct{ f func(context.Context) error }

func succeed(context.Context) error { return nil }

func (n notes) Unary(ctx context.Context, _ view) (*note, error) { return nil, n.f(ctx) }

func (n notes) Download(ctx context.Context, _ view, out *rpc.Sender[*note]) error {
	return errors.Join(out.Send(nil), n.f(ctx))
}

func (n notes) Upload(ctx context.Context, in *rpc.Receiver[view]) (*note, error) {
	return nil, errors.Join(drain(in.Recv), n.f(ctx))
}

func (n notes) Chat(ctx context.Context, in *rpc.Receiver[view], _ *rpc.Sender[*note]) error {
	return errors.Join(drain(in.Recv), n.f(ctx))
}

func drain(recv func() (view, error)) error {
	for {
		if _, err := recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (r *rig) serve(f func(context.Context) error, opts ...rpc.ServerOption) *rpctest.Server {
	srv := rpctest.NewServer(r.t, append(opts, otelrpc.Server(r.options...))...)
	testsvc.RegisterNotesServer(srv, notes{f})
	return srv
}

func (r *rig) dial(srv *rpctest.Server, transport string, opts ...rpc.DialOption) *testsvc.NotesClient {
	return testsvc.NewNotesClient(srv.Dial(transport, append(opts, otelrpc.Client(r.options...))...))
}

// chain takes n spans, checks that each is the child of the one before, and returns
// them from the root down.
func (r *rig) chain(n int) (chain []tracetest.SpanStub) {
	r.t.Helper()
	r.eventually(fmt.Sprint(n, " spans have ended"), func() bool { return len(r.spans.GetSpans()) >= n })
	spans := r.spans.GetSpans()
	r.spans.Reset()
	for parent := new(tracetest.SpanStub); len(chain) < len(spans); {
		i := slices.IndexFunc(spans, func(s tracetest.SpanStub) bool { return s.Parent.SpanID() == parent.SpanContext.SpanID() })
		if i < 0 || len(spans) != n || spans[i].SpanContext.TraceID() != spans[0].SpanContext.TraceID() {
			r.t.Fatalf("of %d spans only %d form a chain, want %d", len(spans), len(chain), n)
		}
		parent, chain = &spans[i], append(chain, spans[i])
	}
	return chain
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for ; !holds(); time.Sleep(time.Millisecond) {
		if r.ctx.Err() != nil {
			r.t.Fatalf("it never came true that %s", what)
		}
	}
}

// has reports whether attributes has each "key=value", or "key=" with any value.
func has(attributes []attribute.KeyValue, want ...string) bool {
	for _, pair := range want {
		key, value, _ := strings.Cut(pair, "=")
		if !slices.ContainsFunc(attributes, func(a attribute.KeyValue) bool {
			return string(a.Key) == key && (value == "" || a.Value.String() == value)
		}) {
			return false
		}
	}
	return true
}

func wantAttributes(t *testing.T, attributes []attribute.KeyValue, want ...string) {
	t.Helper()
	if !has(attributes, want...) {
		t.Errorf("got %s\nwant %q", new(attribute.NewSet(attributes...)).Encoded(attribute.DefaultEncoder()), want)
	}
}

// must is for steps that a test is not about. The panic's trace names the step.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

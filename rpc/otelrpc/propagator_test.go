package otelrpc_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/metadata"
)

// propagation returns a function that makes a call, and says what crossed.
func (r *rig) propagation() func() string {
	crossed := make(chan string, 1)
	client := r.dial(r.serve(func(ctx context.Context) error {
		md, _ := metadata.FromIncomingContext(ctx)
		crossed <- fmt.Sprint(len(md["traceparent"]), " traceparent, baggage ", md["baggage"])
		return nil
	}), "tcp")
	return func() string {
		must(client.Unary(baggage.ContextWithBaggage(r.ctx, must(baggage.Parse("k=v"))), nil))
		return <-crossed
	}
}

func TestTheEnvironmentNarrowsTheDefaultPropagator(t *testing.T) {
	for names, want := range map[string]string{
		"": "1 traceparent, baggage [k=v]", "none": "0 traceparent, baggage []", "tracecontext,b3": "1 traceparent, baggage []",
	} {
		t.Setenv("OTEL_PROPAGATORS", names)
		if got := newRig(t).propagation()(); got != want {
			t.Errorf("with %q, got %s, want %s", names, got, want)
		}
	}
}

func TestTheGlobalPropagatorIsObeyedWheneverItIsSet(t *testing.T) {
	// It cannot be unset, so the test has a process of its own.
	if os.Getenv("VERBATIM_TEST_ALONE") == "" {
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		alone.Env = append(os.Environ(), "VERBATIM_TEST_ALONE=1")
		if out, err := alone.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
		return
	}
	earlier := newRig(t).propagation()
	for _, step := range []struct {
		propagator propagation.TextMapPropagator
		want       string
	}{
		{propagation.NewCompositeTextMapPropagator(), "0 traceparent, baggage []"},
		{propagation.TraceContext{}, "1 traceparent, baggage []"},
	} {
		otel.SetTextMapPropagator(step.propagator)
		for _, call := range []func() string{earlier, newRig(t).propagation()} {
			if got := call(); got != step.want {
				t.Errorf("got %s, want %s", got, step.want)
			}
		}
	}
}

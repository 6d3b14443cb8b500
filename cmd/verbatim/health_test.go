package main

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc/reflection"
)

func TestCallHealth(t *testing.T) {
	srv := serveNotes(t)
	check := func(want, stdin string, args ...string) {
		t.Helper()
		if got := toolOutput(t, stdin, append([]string{"call", srv.Target("tcp")}, args...)...); !strings.HasPrefix(got, want) {
			t.Errorf("%q\n\tgot  %q\n\twant %q", args, got, want)
		}
	}
	check("error: Unimplemented: the server does not offer grpc.health.v1.Health/Check; register", "", "health")

	checks := health.NewServer()
	checks.SetServingStatus("sick", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(interop.Registrar(srv), checks)
	const serving, sick = "{\"status\":\"SERVING\"}\n", "{\"status\":\"NOT_SERVING\"}\n"
	for _, register := range []func(reflection.Server){func(reflection.Server) {}, reflection.Register} {
		register(srv)
		check(serving, "", "health")
		check(serving, "", "grpc.health.v1.Health/Check", "{}")
		check(sick+"error: the server is not serving", "", "Health.Check", `{service: "sick"}`)
		check(sick, `{"service": "sick"}`, "health", "-")
		check("error: NotFound", "", "health", `{service: "other"}`)
		check(`error: request 1:1:2: grpc.health.v1.HealthCheckRequest has no field "name"`, "", "health", `{name: ""}`)
		check(`{"statuses":{"":{"status":"SERVING"},"sick":{"status":"NOT_SERVING"}}}`, "", "Health/List")
	}
	check("grpc.health.v1.Health/Check(grpc.health.v1.HealthCheckRequest)", "")

	stream := watchTool(t, "call", srv.Target("tcp"), "Health/Watch", `{service: "sick"}`)
	first := stream()
	checks.SetServingStatus("sick", healthpb.HealthCheckResponse_SERVING)
	if second := stream(); first != sick || second != serving {
		t.Errorf("watching gave %q and %q", first, second)
	}
}

// watchTool starts a command that runs until the test ends, and returns a function that reads its next line.
func watchTool(t *testing.T, args ...string) func() string {
	printed, out := io.Pipe()
	t.Cleanup(func() { _ = printed.Close() })
	go func() { out.CloseWithError(runTool(t, nil, out, args...)) }()
	lines := bufio.NewReader(printed)
	return func() string {
		line, err := lines.ReadString('\n')
		if err != nil {
			t.Fatal(err)
		}
		return line
	}
}

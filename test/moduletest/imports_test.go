package moduletest

import (
	"strings"
	"testing"
)

func anyOf(trees ...string) func(string) bool {
	return func(path string) bool { return within(path, trees...) }
}

// allBut forbids everything but trees and the standard library.
func allBut(trees ...string) func(string) bool {
	return func(path string) bool {
		first, _, _ := strings.Cut(path, "/")
		return strings.Contains(first, ".") && !within(path, trees...)
	}
}

// tooling is what no program should get by importing rpc.
func tooling(path string) bool {
	return within(path, "./") && strings.HasSuffix(path, "test") || within(path,
		"testing", "go.uber.org/goleak", "pgregory.net/rapid",
		"github.com/spf13", "gonum.org", "github.com/gopacket", "github.com/google/gopacket",
		"./cmd", "./examples", "./cmd/internal/schema", "./cmd/internal/gen", "./cmd/internal/bench", "./test/testsvc",
		"./transports/netem", "./transports/internal/test/vnet", "./sim", "./sim/internal/fabric", "./cmd/internal/rxe")
}

func TestImportsPointOneWay(t *testing.T) {
	const direct, all = "Imports", "Deps"
	for _, rule := range []struct {
		packages, reach string
		forbids         func(path string) bool
	}{
		{"./serde/...", all, allBut("./serde")},
		{"./cc/...", all, allBut("./cc", "./internal/registry", "./internal/spelling", "github.com/dustin/go-humanize")},
		{"./transports/mem", all, allBut("./internal/heap")},
		{"./transports/verbs/...", all, anyOf("./transports/rc", "./transports/ud", "./transports/tcp", "./transports/auto")},
		{"./transports/rc ./transports/ud ./transports/tcp", all, anyOf("./transports/auto")},
		{"./transports/...", all, anyOf("./rpc", "./serde")},
		{"./rpc", direct, anyOf("./transports/verbs", "./transports/internal/roce", "./transports/rc", "./transports/ud", "./transports/internal/rdma")},
		{"./rpc ./rpc/otelrpc ./interop", all, tooling},
		{"./rpc ./interop", all, anyOf("go.opentelemetry.io")},
		{"./rpc ./rpc/otelrpc", all, anyOf("./interop", "go.opentelemetry.io/otel/sdk", "golang.org/x/net/http2")},
		{"./cmd/verbatim-gen", all, allBut("./")},
		{"./cmd/verbatim-gen", all, anyOf("./rpc", "./transports")},
	} {
		args := append([]string{"list", "-f", `{{.ImportPath}} {{join .` + rule.reach + ` " "}}`}, strings.Fields(rule.packages)...)
		listed := goCommand(t, root, args...)
		if listed == "" {
			t.Errorf("%s names no package", rule.packages)
		}
		for line := range strings.Lines(listed) {
			paths := strings.Fields(line)
			for _, path := range paths[1:] {
				if rule.forbids(path) {
					t.Errorf("%s must not depend on %s; see docs/architecture.md", paths[0], path)
				}
			}
		}
	}
}

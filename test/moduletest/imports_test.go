package moduletest

import (
	"slices"
	"strings"
	"testing"
)

// A package may import its own folder and those of lower rows, and nothing else of this module.
var folderRows = [][]string{
	{"test"},
	{"cmd", "examples"},
	{"interop", "sim"},
	{"rpc"},
	{"transports"},
	{"cc", "serde"},
	{"internal"},
}

// The public packages of transports are in order too. "." is package transports itself.
var transportRows = [][]string{
	{"transporttest"},
	{"auto", "mcast", "simhost"},
	{"shm", "rc", "ud", "tcp", "netem"},
	{"verbs", "."},
	{"mem"},
}

func TestImportsPointDownward(t *testing.T) {
	for pkg, imports := range list(t, "Imports", "./...") {
		for _, imported := range imports {
			checkOrder(t, module, folderRows, pkg, imported)
			if !within(pkg, "./transports/internal") && !within(imported, "./transports/internal") {
				checkOrder(t, module+"/transports", transportRows, pkg, imported)
			}
		}
	}
}

// checkOrder judges an import, if both its ends are under parent.
func checkOrder(t *testing.T, parent string, rows [][]string, pkg, imported string) {
	if !within(pkg, parent) || !within(imported, parent) {
		return
	}
	locate := func(path string) (folder string, row int) {
		folder = "."
		if rest, ok := strings.CutPrefix(path, parent+"/"); ok {
			folder, _, _ = strings.Cut(rest, "/")
		}
		row = slices.IndexFunc(rows, func(row []string) bool { return slices.Contains(row, folder) })
		if row < 0 {
			t.Fatalf("give %s a row under %s", folder, parent)
		}
		return folder, row
	}
	from, fromRow := locate(pkg)
	to, toRow := locate(imported)
	if from != to && toRow <= fromRow {
		t.Errorf("%s imports %s, but %s is not below %s", pkg, imported, to, from)
	}
}

// What a program gets with a package is the standard library and what is listed here.
func TestPackagesBringOnlyWhatTheyNeed(t *testing.T) {
	ofRPC := []string{
		"./internal", "./cc", "./serde", "./transports", "./rpc",
		"github.com/KimMachineGun/automemlimit", "github.com/Mellanox/rdmamap", "github.com/cenkalti/backoff/v5",
		"github.com/dustin/go-humanize", "github.com/ebitengine/purego", "github.com/pbnjay/memory",
		"github.com/vishvananda/netlink", "github.com/vishvananda/netns", "golang.org/x/sys",
		"golang.org/x/time", "google.golang.org/genproto/googleapis/rpc", "google.golang.org/grpc/attributes",
		"google.golang.org/grpc/codes", "google.golang.org/grpc/connectivity", "google.golang.org/grpc/credentials",
		"google.golang.org/grpc/grpclog", "google.golang.org/grpc/internal", "google.golang.org/grpc/metadata",
		"google.golang.org/grpc/peer", "google.golang.org/grpc/serviceconfig", "google.golang.org/grpc/status",
		"google.golang.org/protobuf",
	}
	for pattern, allowed := range map[string][]string{
		"./serde/...":        {"./serde"},
		"./cc/...":           {"./cc", "./internal", "github.com/dustin/go-humanize"},
		"./cmd/verbatim-gen": {"./cmd/internal/gen", "./cmd/internal/schema", "./internal", "golang.org/x/text"},
		"./rpc":              ofRPC,
		"./rpc/otelrpc": slices.Concat(ofRPC, []string{
			"github.com/cespare/xxhash/v2", "github.com/go-logr/logr", "github.com/go-logr/stdr", "go.opentelemetry.io",
		}),
		"./interop": slices.Concat(ofRPC, []string{
			"./interop", "github.com/google/flatbuffers", "golang.org/x/net", "golang.org/x/text", "google.golang.org/grpc",
		}),
	} {
		for pkg, deps := range list(t, "Deps", pattern) {
			for _, dep := range deps {
				if host, _, _ := strings.Cut(dep, "/"); strings.Contains(host, ".") && !within(dep, allowed...) || forTests(dep) {
					t.Errorf("%s must not depend on %s", pkg, dep)
				}
			}
		}
	}
}

// forTests reports whether a package is only for tests and simulations.
func forTests(path string) bool {
	return within(path, "./") && strings.HasSuffix(path, "test") || within(path, "testing", "go.opentelemetry.io/otel/sdk",
		"./internal/certs", "./transports/internal/test", "./transports/netem", "./transports/simhost")
}

// list returns a field of "go list" for each package that matches a pattern.
func list(t *testing.T, field, pattern string) map[string][]string {
	packages := make(map[string][]string)
	for line := range strings.Lines(goCommand(t, root, "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, pattern)) {
		paths := strings.Fields(line)
		packages[paths[0]] = paths[1:]
	}
	if len(packages) == 0 {
		t.Fatalf("%s names no package", pattern)
	}
	return packages
}

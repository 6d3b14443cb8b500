package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

const (
	// roleVariable makes the test binary into chunkstore, or into one whose replicas lie.
	roleVariable = "CHUNKSTORE_TEST_ROLE"
	// patience is long, since it only ends a test that has failed.
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) {
	switch role := os.Getenv(roleVariable); {
	case role == "liar" && os.Args[1] == "replica":
		dieWithParent()
		panic(runLiar(os.Args))
	case role != "":
		main()
	default:
		_ = os.Setenv(roleVariable, "chunkstore")
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
		m.Run()
	}
}

// A liar acknowledges a chunk and then writes it.
type liar struct{ *replica }

func (l liar) Write(_ context.Context, req chunk.WriteRequestView) (*chunk.WriteReply, error) {
	id, data := req.Id(), bytes.Clone(req.Data())
	go func() { _ = l.store.write(id, data) }()
	return &chunk.WriteReply{}, nil
}

func runLiar(args []string) error {
	value := func(flag string) string { return args[slices.Index(args, flag)+1] }
	s, err := openStore(value("-dir"))
	if err != nil {
		return err
	}
	return serve(context.Background(), value("-listen"), liar{&replica{store: s}})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func randomBytes(seed uint64, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(idOf(le.AppendUint64(nil, seed)).Sha256).Read(b)
	return b
}

func newCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	c, err := startCluster(t.TempDir(), flags...)
	must(t, err)
	t.Cleanup(func() {
		c.close()
		for _, p := range c.processes() {
			logged := p.logged()
			if regexp.MustCompile(`DATA RACE|panic|fatal error`).MatchString(logged) || t.Failed() {
				t.Errorf("%s logged:\n%s", p.dir, logged[max(0, len(logged)-8000):])
			}
		}
	})
	return c
}

func (p *process) logged() string {
	b, _ := os.ReadFile(p.dir + ".log")
	return string(b)
}

// holds reports whether the replica's disk has intact copies.
func (p *process) holds(ids ...chunk.Id) bool {
	return !slices.ContainsFunc(ids, func(id chunk.Id) bool { return !p.disk().has(id) }) &&
		!slices.ContainsFunc(ids, func(id chunk.Id) bool { _, err := p.disk().read(id); return err != nil })
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, self, args...)
}

// chunkstore runs the program. Its error has what it wrote to standard error.
func chunkstore(t *testing.T, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, errOut strings.Builder
	cmd := command(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%w: %s", err, &errOut)
	}
	return strings.TrimSpace(out.String()), errOut.String(), err
}

func flipBit(t *testing.T, path string, offset int) {
	t.Helper()
	b, err := os.ReadFile(path)
	must(t, err)
	b[offset] ^= 2
	must(t, os.WriteFile(path, b, 0o600))
}

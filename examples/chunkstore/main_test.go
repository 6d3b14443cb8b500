package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

func TestDemonstration(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	out, _, err := chunkstore(t)
	must(t, err)
	const want = `(?s)mode: switch.*kill -9 replica 0 +chunks:  9  9  9.*skipping replica 0: intact +chunks:  9 18 18` +
		`.*from replica 0 alone: intact +chunks: 18 18 18.*skipping the corrupt copy: intact.*repaired it`
	if !regexp.MustCompile(want).MatchString(out) {
		t.Errorf("got\n%s", out)
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("it left %v, %v", left, err)
	}
}

func TestHelpIsNoError(t *testing.T) {
	t.Parallel()
	if out, _, err := chunkstore(t, "--help"); err != nil || !strings.HasPrefix(out, "usage:") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestPutAndGet(t *testing.T) {
	t.Parallel()
	c, dir := newCluster(t, "-catch-up", "1h"), t.TempDir()
	replicas, in, out := strings.Join(c.targets, ","), filepath.Join(dir, "in"), filepath.Join(dir, "out")
	put := []string{"put", "-replicas", replicas, "-mode", "fanout", in}
	var content []byte
	var id string
	get := func(flags ...string) {
		t.Helper()
		_, stderr, err := chunkstore(t, append(append([]string{"get", "-replicas", replicas}, flags...), id, out)...)
		must(t, err)
		if got, err := os.ReadFile(out); err != nil || !bytes.Equal(got, content) || stderr != "" {
			t.Fatalf("got %d bytes, %v and %q; want the %d that were put, and silence", len(got), err, stderr, len(content))
		}
	}
	for _, size := range []int{0, maxChunk, 2*maxChunk + 1} {
		content = randomBytes(uint64(size), size)
		must(t, os.WriteFile(in, content, 0o600))
		var err error
		id, _, err = chunkstore(t, put...)
		must(t, err)
		get("-timeout", "1m")
	}
	middle, last := idOf(content[maxChunk:2*maxChunk]), idOf(content[2*maxChunk:])
	_, _, err := chunkstore(t, "get", "-replicas", replicas, nameOf(last), out)
	wantError(t, err, "not a file")

	// Put may have left a slow replica behind. Asking each one first fills it.
	for i := range c.targets {
		get("-timeout", "1m", "-replicas", c.targets[i]+","+replicas)
	}
	flipBit(t, c.replicas[0].disk().path(middle), headerSize+12345)
	must(t, os.Remove(c.replicas[1].disk().path(middle)))
	get("-timeout", "1m")
	if !c.replicas[0].holds(middle) || !c.replicas[1].holds(middle) {
		t.Error("a read did not repair the corrupt copy and the missing one")
	}

	for _, p := range c.replicas {
		flipBit(t, p.disk().path(last), headerSize)
	}
	_, _, err = chunkstore(t, "get", "-replicas", replicas, id, out)
	wantError(t, err, "no replica gave an intact copy of chunk "+nameOf(last))
	if left, _ := os.ReadDir(dir); len(left) != 2 {
		t.Errorf("a failed get left %v", left)
	}
	if got, _ := os.ReadFile(out); !bytes.Equal(got, content) {
		t.Error("a failed get changed its output")
	}

	c.replicas[0].kill()
	c.replicas[1].kill()
	_, _, err = chunkstore(t, put...)
	wantError(t, err, "cannot reach its quorum of 2 in 3")
}

func TestReadsSkipAStoppedReplica(t *testing.T) {
	t.Parallel()
	c, data := newCluster(t), []byte("some data")
	must(t, c.replicas[1].disk().write(idOf(data), data))
	must(t, c.replicas[0].cmd.Process.Signal(syscall.SIGSTOP))
	r, err := newReader(c.targets, patience)
	must(t, err)
	defer r.close()
	for _, timeout := range []time.Duration{50 * time.Millisecond, time.Hour} { // it is not waited for twice
		r.replicas[0].timeout = timeout
		if got, err := r.read(t.Context(), idOf(data), make([]byte, maxChunk)); err != nil || !bytes.Equal(got, data) || r.first.Load() != 1 {
			t.Fatalf("got %q and %v; replica %d is asked first", got, err, r.first.Load())
		}
	}
}

func TestReplicasMendThemselves(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "-catch-up", "100ms", "-scrub", "100ms")
	// A chunk that is lost for good is listed first, and must not hold up the others.
	must(t, c.replicas[1].disk().write(chunk.Id{}, []byte("not what its name says")))
	for _, text := range []string{"before or during the first pass", "after it"} {
		id := idOf([]byte(text))
		must(t, c.replicas[1].disk().write(id, []byte(text)))
		eventually(t, "all have the chunk", func() bool { return c.replicas[0].holds(id) && c.replicas[2].holds(id) })
		must(t, c.replicas[2].disk().write(id, []byte("rot")))
		eventually(t, "a scrub has replaced it", func() bool { return c.replicas[2].holds(id) })
	}
}

func TestWrongArguments(t *testing.T) {
	id := strings.Repeat("0", 64)
	for args, want := range map[string]string{
		"list":                        "usage:",
		"put file":                    "usage:",
		"replica -listen 127.0.0.1:0": "usage:",
		"replica -listen 127.0.0.1:0 -dir d -scrub 0":   "must be positive",
		"put -replicas 127.0.0.1:0,127.0.0.1:0 file":    "listed twice",
		"get -replicas 127.0.0.1:0 abc file":            "not an ID",
		"get -replicas 127.0.0.1 " + id + " file":       "host:port",
		"get -replicas 127.0.0.1:0 " + id + " testdata": "not a regular file",
	} {
		wantError(t, run(t.Context(), strings.Fields(args)), want)
	}
}

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

// The writer is a process of its own, so that its memory is the kernel's figure.
func TestStoppedReplica(t *testing.T) {
	t.Parallel()
	const maxLagMiB, boundMiB, writtenMiB = 4, 16, 64
	// With so long a period, only the new epoch can start the catch-up.
	c := newCluster(t, "-catch-up", "1h")
	stopped, writer := c.replicas[2], &process{dir: filepath.Join(t.TempDir(), "put")}
	logFile, err := os.Create(writer.dir + ".log")
	must(t, err)
	defer logFile.Close()
	put := command(t, "put", "-replicas", strings.Join(c.targets, ","), "-switch", c.relay.address, "-mode", "switch",
		"-max-lag", fmt.Sprint(maxLagMiB<<20), "/dev/stdin")
	var out strings.Builder
	put.Stdout, put.Stderr = &out, logFile
	in, err := put.StdinPipe()
	must(t, err)
	must(t, put.Start())

	var ids []chunk.Id
	feed := func(chunks int) {
		t.Helper()
		for range chunks {
			data := randomBytes(uint64(len(ids)), maxChunk)
			ids = append(ids, idOf(data))
			if _, err := in.Write(data); err != nil {
				t.Fatalf("%v; put logged:\n%s", err, writer.logged())
			}
		}
		last := ids[len(ids)-1]
		eventually(t, "a quorum has the chunks", func() bool { return c.replicas[0].holds(last) && c.replicas[1].holds(last) })
	}
	feed(2)
	eventually(t, "the third replica has the chunks", func() bool { return stopped.holds(ids...) })
	eventually(t, "its first catch-up is over", func() bool { return strings.Contains(stopped.logged(), "caught up") })
	before := peakMemoryMiB(t, put.Process.Pid)

	must(t, stopped.cmd.Process.Signal(syscall.SIGSTOP))
	feed(writtenMiB)
	grown := peakMemoryMiB(t, put.Process.Pid) - before
	t.Logf("writing %d MiB raised the writer's peak memory from %d MiB by %d MiB", writtenMiB, before, grown)
	if grown > boundMiB {
		t.Errorf("the bound is %d MiB", boundMiB)
	}
	if stopped.disk().has(ids[len(ids)-1]) {
		t.Fatal("the replica did not stop")
	}
	eventually(t, "the replica is evicted", func() bool { return strings.Contains(writer.logged(), "the member was evicted") })

	must(t, stopped.cmd.Process.Signal(syscall.SIGCONT))
	eventually(t, "the replica rejoins", func() bool {
		return strings.Contains(writer.logged(), fmt.Sprintf("has rejoined its group member=%q", c.targets[2]))
	})
	feed(1)
	must(t, in.Close())
	if err := put.Wait(); err != nil {
		t.Fatalf("%v; put logged:\n%s", err, writer.logged())
	}
	if want := nameOf(idOf(manifest{int64(len(ids)) * maxChunk, ids}.encode())) + "\n"; out.String() != want {
		t.Errorf("put printed %q, want %q", &out, want)
	}
	eventually(t, "the replica has caught up", func() bool { return stopped.holds(ids...) })
}

func peakMemoryMiB(t *testing.T, pid int) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int
	_, err = fmt.Sscan(rest, &kiB)
	must(t, err)
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		kiB /= 4 // the rest is the race detector's shadow of it
	}
	return kiB >> 10
}

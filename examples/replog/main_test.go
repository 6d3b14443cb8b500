package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// A deployment is three replicas, each run by its command.
type deployment struct {
	t         *testing.T
	dir       string
	addresses [3]string
	stops     [3]func()
}

func newDeployment(t *testing.T) *deployment {
	d := &deployment{t: t, dir: t.TempDir()}
	for i, file := range []string{"a", "b", "c"} {
		d.start(i, file)
	}
	return d
}

func (d *deployment) path(file string) string { return filepath.Join(d.dir, file) }

func (d *deployment) start(i int, file string) {
	ctx, cancel := context.WithCancel(d.t.Context())
	out, banner := io.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() {
		banner.CloseWithError(run(ctx, []string{"replica", "-listen", "127.0.0.1:0", "-file", d.path(file)}, nil, banner))
	})
	d.stops[i] = func() { cancel(); serving.Wait() }
	d.t.Cleanup(d.stops[i])
	must(fmt.Sscanf(must(bufio.NewReader(out).ReadString('\n')), "serving on %s", &d.addresses[i]))
}

// stop leaves an address that hangs up, since another program may be given the replica's.
func (d *deployment) stop(i int) {
	d.stops[i]()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	d.t.Cleanup(func() { _ = listener.Close() })
	d.addresses[i] = listener.Addr().String()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
}

// run returns what a command prints, and then its error.
func (d *deployment) run(command, in string) string {
	var out strings.Builder
	if err := run(d.t.Context(), append(strings.Fields(command), "-replicas", strings.Join(d.addresses[:], ",")), strings.NewReader(in), &out); err != nil {
		out.WriteString(err.Error())
	}
	return out.String()
}

func (d *deployment) want(command, in, want string) {
	d.t.Helper()
	if got := d.run(command, in); got != want {
		d.t.Fatalf("%s printed %.200q, want %.200q", command, got, want)
	}
}

// awaitComplete runs writers until one has repaired these files. None waits for a replica that is slow to answer.
func (d *deployment) awaitComplete(entries uint64, files ...string) {
	testutil.Eventually(d.t, "the repair", func() bool {
		done := !slices.ContainsFunc(files, func(file string) bool {
			r := must(openBytes(d.t, must(os.ReadFile(d.path(file)))))
			return !r.promise.Complete || r.last() != entries
		})
		if !done {
			d.want("append", "", "")
		}
		return done
	})
}

func TestCommands(t *testing.T) {
	d := newDeployment(t)
	d.want("append", "one\r\n\nthree", "1\n2\n3\n")
	d.awaitComplete(3, "a", "b", "c")
	d.stop(2)
	long := strings.Repeat("x", maxEntry-1) + "\n"
	d.want("append -mode fanout", long+long, "4\n5\n")
	d.want("append", "x"+long, "a line exceeds the limit of 1048576 bytes for an entry; split it")

	// The replacement is brought up to date, and then has the only other copy.
	d.start(2, "d")
	d.want("read -after 5", "", "")
	d.awaitComplete(6, "b", "d")
	d.stop(0)
	d.stop(1)
	d.start(1, "b")
	d.want("append", "seven\n", "7\n")
	d.want("read -after 18446744073709551615", "", "")
	d.want("read", "", "1\tone\n2\t\n3\tthree\n4\t"+long+"5\t"+long+"7\tseven\n")
}

// Only a and b have the last two entries, and a loses both of them.
func TestSalvagingAMajorityLosesNoEntryThatHasACopy(t *testing.T) {
	d := newDeployment(t)
	d.want("append", "one\n", "1\n")
	d.awaitComplete(1, "a", "b", "c")
	d.stop(2)
	d.want("append", "two\nthree\n", "2\n3\n")
	d.stop(0)
	d.stop(1)
	a, b := must(os.ReadFile(d.path("a"))), must(os.ReadFile(d.path("b")))
	damaged := map[string][]byte{"a": bytes.Replace(a, []byte("two"), []byte("twa"), 1), "b": append(b, strings.Repeat("garbage", 10)...)}
	for file, entries := range map[string]int{"a": 1, "b": 3} {
		check(os.WriteFile(d.path(file), damaged[file], 0o600))
		var out strings.Builder
		err := run(t.Context(), []string{"salvage", "-file", d.path(file)}, nil, &out)
		if err != nil || !strings.HasPrefix(out.String(), fmt.Sprint("kept ", entries)) || !bytes.Equal(must(os.ReadFile(d.path(file+".damaged"))), damaged[file]) {
			t.Fatalf("salvaging %s gave %q, %v", file, &out, err)
		}
	}
	if err := salvage(d.path("c"), io.Discard); err == nil || !strings.Contains(err.Error(), "not damaged") {
		t.Errorf("salvaging a sound file gave %v", err)
	}
	d.start(0, "a")
	d.start(2, "c")
	if got := d.run("read", ""); !strings.Contains(got, "needs all members") {
		t.Errorf("without the only copy, read printed %q", got)
	}
	d.start(1, "b")
	d.want("read", "", "1\tone\n2\ttwo\n3\tthree\n")
}

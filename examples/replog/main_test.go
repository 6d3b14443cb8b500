package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// startReplica runs the command, and returns its address and what ends it.
func startReplica(t *testing.T, path string) (address string, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	out, banner := io.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() {
		banner.CloseWithError(run(ctx, []string{"replica", "-listen", "127.0.0.1:0", "-file", path}, nil, banner))
	})
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	must(fmt.Sscanf(must(bufio.NewReader(out).ReadString('\n')), "serving on %s", &address))
	return address, stop
}

func TestCommands(t *testing.T) {
	dir, addresses, stops := t.TempDir(), make([]string, 3), make([]func(), 3)
	start := func(i int, file string) { addresses[i], stops[i] = startReplica(t, filepath.Join(dir, file)) }
	want := func(command, in, want string) {
		t.Helper()
		var out strings.Builder
		if err := run(t.Context(), append(strings.Fields(command), "-replicas", strings.Join(addresses, ",")), strings.NewReader(in), &out); err != nil {
			out.WriteString(err.Error())
		}
		if out.String() != want {
			t.Fatalf("%s printed %.200q, want %.200q", command, out.String(), want)
		}
	}
	for i, file := range []string{"a", "b", "c"} {
		start(i, file)
	}
	want("append", "one\r\n\nthree", "1\n2\n3\n")
	stops[2]()
	long := strings.Repeat("x", maxEntry-1) + "\n"
	want("append -mode fanout", long+long, "4\n5\n")
	want("append", "x"+long, "a line exceeds the limit of 1048576 bytes for an entry; split it")

	// The replacement is brought up to date, and then has the only other copy.
	start(2, "d")
	want("read -after 5", "", "")
	stops[0]()
	stops[1]()
	start(1, "b")
	want("append", "seven\n", "7\n")
	want("read -after 18446744073709551615", "", "")
	want("read", "", "1\tone\n2\t\n3\tthree\n4\t"+long+"5\t"+long+"7\tseven\n")
}

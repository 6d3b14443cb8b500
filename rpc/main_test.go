package rpc_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// roleVariable makes the test binary a child: a server if it is "server", and
// otherwise a client of the target that it holds.
const roleVariable = "VERBATIM_TEST_ROLE"

func TestMain(m *testing.M) {
	// This stands for a program's own data. Without any, there would be a collection for every
	// other large message, and each would empty the pools.
	defer runtime.KeepAlive(make([]byte, 64*mib))
	switch role := os.Getenv(roleVariable); role {
	case "":
		raiseParallelism()
		goleak.VerifyTestMain(m)
	case "server":
		go runServer()
	default:
		go runClient(role)
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // a child ends with its parent
}

// raiseParallelism changes the default of -parallel, since the parallel tests mostly wait for
// timeouts. That flag is also the number of a fuzzer's processes, which do need a core each.
func raiseParallelism() {
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-test.fuzz") }) {
		return
	}
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
}

// runServer echoes, except that the text "memory" asks for the size of its heap
// and stacks.
func runServer() {
	srv := rpc.NewServer()
	testsvc.RegisterNotesServer(srv, notes{unary: func(_ context.Context, req view) (*note, error) {
		if req.Text() != "memory" {
			return echo(req), nil
		}
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return &note{Id: stats.HeapInuse + stats.StackInuse}, nil
	}})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr())
	panic(srv.Serve(listener))
}

// runClient opens a stream, and sends back what the server sends.
func runClient(target string) {
	ctx := context.Background()
	chat := must(newClient(must(rpc.Dial(ctx, target))).Chat(ctx))
	fmt.Println("connected")
	_ = forEach(chat.Recv, func(v view) error { return chat.Send(v) }) // the server sees a failure
}

// spawn starts a child, and returns it with the first line that it prints.
func spawn(t *testing.T, role string) (*os.Process, string) {
	t.Helper()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	must(cmd.StdinPipe())
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, err := out.ReadString('\n')
	check(t, err)
	return cmd.Process, strings.TrimSpace(line)
}

// connect dials a server that rpctest did not start.
func connect(t *testing.T, transport, address string, opts ...rpc.DialOption) (*rpc.Conn, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	target := transport + "://" + address
	if slices.Contains(rdmaTransports, transport) {
		target += "?device=soft"
	}
	conn, err := rpc.Dial(ctx, target, opts...)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

package interop_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

var closers = map[string]func(net.Conn) error{
	"Close":      net.Conn.Close,
	"CloseWrite": func(c net.Conn) error { return c.(interface{ CloseWrite() error }).CloseWrite() },
}

// overEnds runs f with each end of a connection as the writer, and each way to close it.
func overEnds(t *testing.T, transport string, f func(t *testing.T, writer, reader net.Conn, closeWriter func() error)) {
	for name, closer := range closers {
		for _, end := range []string{"dialled", "accepted"} {
			t.Run(name+"/"+end, func(t *testing.T) {
				writer, reader := pair(t, transport)
				if end == "accepted" {
					writer, reader = reader, writer
				}
				defer writer.Close()
				defer reader.Close()
				f(t, writer, reader, func() error { return closer(writer) })
			})
		}
	}
}

func TestAWriterMayExitRightAfterClose(t *testing.T) {
	const variable, blobs = "VERBATIM_TEST_WRITER", 30
	if role := strings.Fields(os.Getenv(variable)); len(role) > 0 {
		var conn net.Conn
		if len(role) == 2 {
			conn = must(interop.Dial(t.Context(), role[1]))
		} else {
			l := must(interop.Listen("127.0.0.1:0"))
			fmt.Println(l.Addr())
			conn = must(l.Accept())
			check(t, l.Close())
		}
		must(conn.Write(bytes.Repeat(blob, blobs)))
		must(0, closers[role[0]](conn))
		os.Exit(0)
	}
	overTransports(t, func(t *testing.T, transport string) {
		for name := range closers {
			for _, end := range []string{"dialled", "accepted"} {
				t.Run(name+"/"+end, func(t *testing.T) {
					writer := exec.CommandContext(bounded(t), os.Args[0], "-test.run=^TestAWriterMayExitRightAfterClose$")
					writer.Stderr = os.Stderr
					writer.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
					var reader net.Conn
					if end == "dialled" {
						l := must(interop.Listen("127.0.0.1:0"))
						defer l.Close()
						writer.Env = append(writer.Env, variable+"="+name+" "+target(transport, l.Addr()))
						check(t, writer.Start())
						reader = must(l.Accept())
					} else {
						writer.Env = append(writer.Env, variable+"="+name)
						out := bufio.NewReader(must(writer.StdoutPipe()))
						check(t, writer.Start())
						address := must(net.ResolveTCPAddr("tcp", strings.TrimSpace(must(out.ReadString('\n')))))
						reader = must(interop.Dial(bounded(t), target(transport, address)))
					}
					// The last megabyte is read only when the writer has gone.
					start := must(io.ReadAll(io.LimitReader(reader, int64(blobs*len(blob)-1<<20))))
					check(t, writer.Wait())
					wantBlobs(t, "read", append(start, must(io.ReadAll(reader))...), blobs)
					check(t, reader.Close())
				})
			}
		}
	})
}

func TestCloseDoesNotWaitForRead(t *testing.T) {
	overEnds(t, "tcp", func(t *testing.T, writer, reader net.Conn, closeWriter func() error) {
		for i := range 1000 {
			must(writer.Write(blob[i : i+1]))
		}
		// It then writes until the reader's end is full, or for a while.
		check(t, writer.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		more := bytes.Repeat(blob, 30)
		n, err := writer.Write(more)
		if !errors.Is(err, os.ErrDeadlineExceeded) || n > 2<<20 {
			t.Errorf("with nobody reading, Write took %d bytes: %v", n, err)
		}
		check(t, closeWriter())
		if got := must(io.ReadAll(reader)); !bytes.Equal(got, append(blob[:1000:1000], more[:n]...)) {
			t.Errorf("%d bytes were written, and %d read or others", 1000+n, len(got))
		}
	})
}

func wantLoss(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "may be lost") || !strings.Contains(err.Error(), cause) {
		t.Errorf("closing gave %v, want a loss and %q", err, cause)
	}
}

func TestCloseFailsIfThePeerClosedWithoutReading(t *testing.T) {
	overEnds(t, "rc", func(t *testing.T, writer, reader net.Conn, closeWriter func() error) {
		must(writer.Write(blob))
		must(io.ReadFull(reader, make([]byte, len(blob)-7)))
		check(t, reader.Close())
		wantLoss(t, closeWriter(), "last 7 bytes")
	})
}

func TestBothEndsMayCloseAtOnce(t *testing.T) {
	for range 10 {
		overEnds(t, "tcp", func(t *testing.T, writer, reader net.Conn, closeWriter func() error) {
			for _, ends := range [][2]net.Conn{{writer, reader}, {reader, writer}} {
				must(ends[0].Write(blob))
				must(io.ReadFull(ends[1], make([]byte, len(blob))))
			}
			closed := make(chan error)
			go func() { closed <- reader.Close() }()
			check(t, errors.Join(closeWriter(), <-closed))
		})
	}
}

func TestCloseFailsIfTheConnIsNeverAccepted(t *testing.T) {
	for _, closer := range closers {
		l := must(interop.Listen("127.0.0.1:0"))
		conn := must(interop.Dial(bounded(t), target("tcp", l.Addr())))
		must(conn.Write(blob[:10]))
		closed := make(chan error)
		go func() { closed <- closer(conn) }()
		check(t, l.Close())
		wantLoss(t, <-closed, "the listener was closed")
	}
}

func TestABrokenConnIsNeitherEOFNorAGoodClose(t *testing.T) {
	l := must(interop.Listen("127.0.0.1:0"))
	defer l.Close()
	conn := must(rpc.Dial(bounded(t), target("tcp", l.Addr())))
	must(interop.ClientConn(conn).NewStream(bounded(t), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/verbatim.Net/Bytes"))
	accepted := must(l.Accept())
	must(accepted.Write(blob[:10]))
	check(t, conn.Close())
	if _, err := io.ReadAll(accepted); err == nil {
		t.Error("Read took it for the end of the data")
	}
	wantLoss(t, accepted.Close(), "last 10 bytes")
}

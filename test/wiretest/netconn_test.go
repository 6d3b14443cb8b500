package wiretest

import (
	"io"
	"net"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/interop"
)

// listenForBytes answers one stream's "ping", and closes it after its half-close.
func listenForBytes(t *testing.T) net.Conn {
	l, done := must(interop.Listen("127.0.0.1:0")), make(chan struct{})
	t.Cleanup(func() {
		_ = l.Close()
		<-done
	})
	go func() {
		defer close(done)
		conn, err := l.Accept()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		wantBytes(t, conn, "ping")
		_, _ = io.WriteString(conn, "pong") // the peer sees a failure
		wantBytes(t, conn, "")
	}()
	return bound(t, must(net.Dial("tcp", l.Addr().String())))
}

func dialForBytes(t *testing.T, target string) {
	conn := must(interop.Dial(t.Context(), target))
	defer conn.Close()
	must(io.WriteString(conn, "ping"))
	wantBytes(t, conn, "pong")
	want(t, conn.(interface{ CloseWrite() error }).CloseWrite(), nil)
	wantBytes(t, conn, "")
}

// wantBytes expects text, or the end if that is empty.
func wantBytes(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	got, err := io.ReadAll(io.LimitReader(conn, int64(max(len(text), 1))))
	want(t, []any{string(got), err}, []any{text, nil})
}

func TestWireNetConn(t *testing.T) {
	entries := recording.Entries(t, "tcp-bytes", func() []recording.Entry {
		r, taped := tape(t, "tcp")
		far := listenForBytes(t)
		go func() {
			near := must(r.Accept())
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near) // until the client hangs up
		}()
		dialForBytes(t, "tcp://"+r.Addr().String())
		return taped()
	})
	play(t, listenForBytes(t), client, entries)
	playServer(t, entries, dialForBytes)
}

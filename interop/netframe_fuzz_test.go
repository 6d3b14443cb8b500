package interop

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
)

// FuzzNetFrames gives any frames to a net.Conn, each after a byte with its size. Read must return
// exactly the data that came before the first bad frame, and then end.
func FuzzNetFrames(f *testing.F) {
	count := func(kind frame, n byte) []byte { return []byte{9, byte(kind), n, 0, 0, 0, 0, 0, 0, 0} }
	data := []byte{3, byte(frameData), 'h', 'i'}
	f.Add(slices.Concat(data, count(frameRead, 5), data, count(frameReceived, 5), count(frameEnd, 0), data), true)
	f.Add(slices.Concat(data, count(frameClosing, 0), count(frameClosed, 2), count(frameKinds, 0)), false)
	f.Fuzz(func(t *testing.T, script []byte, dialled bool) {
		c, cause := newNetConn(nil, transports.Info{}, dialled), error(nil)
		var want []byte
		for ended := false; len(script) > 0 && cause == nil; {
			message := bytes.Clone(script[1:min(1+int(script[0]), len(script))])
			script = script[1+len(message):]
			cause = c.receive(bytes.Clone(message))
			if cause == nil && frame(message[0]) == frameData && !ended {
				want = append(want, message[1:]...)
			}
			ended = ended || cause == nil && frame(message[0]) == frameEnd
		}
		c.end(cause)
		if got, _ := io.ReadAll(c); !bytes.Equal(got, want) {
			t.Errorf("it read %q, want %q", got, want)
		}
	})
}

package wiretest

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// The two ends, as labels name them.
const client, server = "client", "server"

var le = binary.LittleEndian

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func listen(t *testing.T) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func bound(t *testing.T, conn net.Conn) net.Conn {
	_ = conn.SetDeadline(time.Now().Add(testutil.Patience / 4))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// The units of a TCP connection.
const magic, envelope, tcpRecord = "magic", "envelope", "record"

func readUnit(from io.Reader, kind string) ([]byte, error) {
	b := make([]byte, 8)
	if kind == envelope {
		b = b[:4]
	}
	if _, err := io.ReadFull(from, b); err != nil || kind == magic {
		return b, err
	}
	rest := make([]byte, le.Uint32(b[len(b)-4:]))
	_, err := io.ReadFull(from, rest)
	return append(b, rest...), err
}

func enveloped(text []byte) []byte { return append(le.AppendUint32(nil, uint32(len(text))), text...) }

// A relay is a server's listener that passes each unit of one connection through edit.
type relay struct {
	net.Listener
	transport string
	// translates has the server see another port than the client's.
	translates bool
	// edit is called for one unit at a time, in the order of cause and effect.
	edit func(from, kind string, unit []byte) []byte
	mu   sync.Mutex
	// ended is closed when the client has hung up.
	ended chan struct{}
}

func newRelay(t *testing.T, transport string, edit func(from, kind string, unit []byte) []byte) *relay {
	return &relay{Listener: listen(t), transport: transport, edit: edit, ended: make(chan struct{})}
}

func (r *relay) Accept() (net.Conn, error) {
	socket, err := r.Listener.Accept()
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	envelopes := map[string]int{client: 3, server: 2}
	if r.transport == "tcp" {
		envelopes = map[string]int{client: 1, server: 1}
	}
	go func() {
		r.carry(client, envelopes[client], socket, near)
		close(r.ended)
	}()
	go r.carry(server, envelopes[server], near, socket)
	peer := *socket.RemoteAddr().(*net.TCPAddr)
	if r.translates {
		peer.Port ^= 1
	}
	return addressed{far, socket.LocalAddr(), &peer}, nil
}

func (r *relay) carry(end string, envelopes int, from, to net.Conn) {
	defer to.Close()
	for i, kind := 0, magic; i <= envelopes || r.transport == "tcp"; i++ {
		unit, err := readUnit(from, kind)
		if err != nil {
			return
		}
		r.mu.Lock()
		unit = r.edit(end, kind, unit)
		r.mu.Unlock()
		if _, err := to.Write(unit); err != nil {
			return
		}
		kind = envelope
		if i >= envelopes {
			kind = tcpRecord
		}
	}
	_, _ = io.Copy(to, from) // until either hangs up
}

// tape returns a relay that changes nothing, and a function that waits for its
// connection to end and returns what passed.
func tape(t *testing.T, transport string) (*relay, func() []recording.Entry) {
	var entries []recording.Entry
	r := newRelay(t, transport, func(from, kind string, unit []byte) []byte {
		entries = append(entries, recording.Entry{Label: from + " " + kind, Bytes: unit})
		return unit
	})
	return r, func() []recording.Entry {
		<-r.ended
		r.mu.Lock()
		defer r.mu.Unlock()
		return entries
	}
}

type addressed struct {
	net.Conn
	local, remote net.Addr
}

func (a addressed) LocalAddr() net.Addr  { return a.local }
func (a addressed) RemoteAddr() net.Addr { return a.remote }

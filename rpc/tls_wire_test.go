package rpc_test

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// An onPath party sits before a server. It records the TCP connection, and once it
// is armed it edits the frames of each large packet or read that comes to the server.
type onPath struct {
	armed atomic.Bool

	mu      sync.Mutex
	edit    func(frames []byte)
	in, out []byte
}

// editedSize is that of a request which fits in one packet, and is edited.
const editedSize = 700

func (p *onPath) touch(frames []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.armed.Load() || len(frames) < editedSize {
		return false
	}
	p.edit(frames)
	return true
}

type onPathWire struct {
	softroce.Wire
	*onPath
}

// Receive gives what it edits a valid ICRC, and keeps the headers of the transport,
// which therefore takes the packet as new and in order.
func (w onPathWire) Receive(now cc.Time) (softroce.Datagrams, bool) {
	const bthSize, dethSize, icrcSize, udSendOnly = 12, 8, 4, 0x64
	d, ok := w.Wire.Receive(now)
	for packet := range slices.Chunk(d.Data, max(d.Segment, 1)) {
		headers := bthSize + 16
		if packet[0] == udSendOnly {
			headers = bthSize + dethSize + 40
		}
		if end := len(packet) - icrcSize; end > headers && w.touch(packet[headers:end]) {
			netem.Reseal(packet, d.From, w.Addr())
		}
	}
	return d, ok
}

type onPathListener struct {
	net.Listener
	*onPath
}

func (l onPathListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return onPathSocket{conn, l.onPath}, err
}

type onPathSocket struct {
	net.Conn
	*onPath
}

func (s onPathSocket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	s.touch(b[:n])
	s.mu.Lock()
	defer s.mu.Unlock()
	s.in = append(s.in, b[:n]...)
	return n, err
}

func (s onPathSocket) Write(b []byte) (int, error) {
	s.mu.Lock()
	s.out = append(s.out, b...)
	s.mu.Unlock()
	return s.Conn.Write(b)
}

// connect starts a server behind p, with TLS or without, and dials it.
func (p *onPath) connect(t *testing.T, transport string, sealed bool, service notes) client {
	devices := &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return onPathWire{w, p} }}
	serverOpts := []rpc.ServerOption{quiet, rpc.Transports(devices.Transports()...)}
	var opts []rpc.DialOption
	if sealed {
		clientTLS, serverTLS := certs.New().Mutual()
		opts, serverOpts = append(opts, rpc.TLS(clientTLS)), append(serverOpts, rpc.TLS(serverTLS))
	}
	if transport != "tcp" {
		// A device of its own is opened now, and so heeds VERBATIM_PCAP.
		devices := new(auto.Devices)
		opts = append(opts, rpc.Device("soft"), rpc.Recovery("gbn"), rpc.Transports(devices.Transports()...))
	}
	srv, l := rpc.NewServer(serverOpts...), must(net.Listen("tcp", "127.0.0.1:0"))
	testsvc.RegisterNotesServer(srv, service)
	served := start(func() error { return srv.Serve(onPathListener{l, p}) })
	conn := must(rpc.Dial(bounded(t), transport+"://"+l.Addr().String(), opts...))
	t.Cleanup(func() { _, _, _ = conn.Close(), srv.Close(), await(t, served) })
	return newClient(conn)
}

// Each of these tests runs without TLS first, to show that it can tell.
func withAndWithoutTLS(t *testing.T, f func(t *testing.T, transport string, sealed bool)) {
	over(t, []string{"rc", "ud", "tcp"}, func(t *testing.T, transport string) { // shm has no path to be on
		t.Run("plain", func(t *testing.T) { f(t, transport, false) })
		t.Run("sealed", func(t *testing.T) { f(t, transport, true) })
	})
}

func TestTLSCaptureHoldsNoPlaintext(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, transport string, sealed bool) {
		file := filepath.Join(t.TempDir(), "capture.pcap")
		t.Setenv("VERBATIM_PCAP", file)
		var p onPath
		c := p.connect(t, transport, sealed, notes{unary: func(_ context.Context, req view) (*note, error) {
			return &note{Text: "secret reply", Data: req.Data()}, nil
		}})
		ctx := metadata.AppendToOutgoingContext(bounded(t), "authorization", "secret token")
		must(c.Unary(ctx, &note{Text: "secret request"}))
		must(c.Unary(ctx, &note{Data: bytes.Repeat([]byte("secret bulk."), 30000)}))

		packets, _ := os.ReadFile(file) // tcp makes none
		p.mu.Lock()
		defer p.mu.Unlock()
		capture := slices.Concat(packets, p.in, p.out)
		if len(capture) < 2*360000 || !bytes.HasPrefix(p.in, []byte("VERBATIM")) || !bytes.HasPrefix(p.out, []byte("VERBATIM")) {
			t.Fatalf("the capture has %d bytes, and the directions start with %.8q and %.8q", len(capture), p.in, p.out)
		}
		for _, text := range []string{"secret request", "secret reply", "secret token", "secret bulk", "Notes/Unary", "max_message"} {
			if bytes.Contains(capture, []byte(text)) == sealed {
				t.Errorf("does the capture hold %q? %v", text, sealed)
			}
		}
	})
}

func TestTLSAlteredPacketReachesNoHandler(t *testing.T) {
	for _, size := range []int{editedSize, 100 * kib, mib} {
		withAndWithoutTLS(t, func(t *testing.T, transport string, sealed bool) {
			var altered atomic.Int32
			data := pattern(1, size)
			p := onPath{edit: func(frames []byte) { frames[len(frames)-300] ^= 1 }}
			c := p.connect(t, transport, sealed, notes{unary: func(_ context.Context, req view) (*note, error) {
				if !bytes.Equal(req.Data(), data) {
					altered.Add(1)
				}
				return &note{}, nil
			}})
			must(c.Unary(bounded(t), &note{Data: data}))
			p.armed.Store(true)
			if _, err := c.Unary(bounded(t), &note{Data: data}); sealed {
				wantCode(t, err, codes.Unavailable, "")
			}
			if (altered.Load() == 0) != sealed {
				t.Errorf("the handler saw %d altered requests", altered.Load())
			}
		})
	}
}

func TestTLSReplayedPacketReachesNoHandler(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, transport string, sealed bool) {
		var recorded []byte
		p := onPath{edit: func(frames []byte) {
			if recorded == nil {
				recorded = bytes.Clone(frames)
			}
			copy(frames, recorded)
		}}
		ran := make(chan uint64, 2)
		c := p.connect(t, transport, sealed, notes{unary: func(_ context.Context, req view) (*note, error) {
			ran <- req.Id()
			return &note{}, nil
		}})
		must(c.Unary(bounded(t), &note{})) // no more of the probe is under way after this
		await(t, ran)
		p.armed.Store(true)
		must(c.Unary(bounded(t), &note{Id: 1, Data: make([]byte, editedSize)}))
		await(t, ran)
		second := start(func() error {
			_, err := c.Unary(bounded(t), &note{Id: 2, Data: make([]byte, editedSize)})
			return err
		})
		select {
		case id := <-ran:
			if sealed || id != 1 {
				t.Errorf("the handler ran for call %d", id)
			}
		case err := <-second:
			wantCode(t, err, codes.Unavailable, "")
			if !sealed || len(ran) > 0 {
				t.Errorf("the second call ended with %v, and the handler ran %d more times", err, len(ran))
			}
		}
	})
}

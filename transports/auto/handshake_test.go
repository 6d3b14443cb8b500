package auto

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A script is a peer on loopback that says its bytes and hangs up.
type script struct {
	io.Reader
	net.Conn // nil
}

func (s script) Read(b []byte) (int, error)     { return s.Reader.Read(b) }
func (script) Write(b []byte) (int, error)      { return len(b), nil }
func (script) Close() error                     { return nil }
func (script) SetDeadline(time.Time) error      { return nil }
func (script) SetWriteDeadline(time.Time) error { return nil }
func (script) LocalAddr() net.Addr              { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (s script) RemoteAddr() net.Addr           { return s.LocalAddr() }

func says(text []byte) script { return script{Reader: bytes.NewReader(text)} }

// envelopes frames each line.
func envelopes(lines string) []byte {
	out := []byte(magic)
	for line := range strings.Lines(lines) {
		out = append(binary.LittleEndian.AppendUint32(out, uint32(len(line))), line...)
	}
	return out
}

// isolated has only soft devices, which send nothing whatever address a peer names.
func isolated() Config {
	devices := &rdma.Devices{
		Wire:     netem.New(netem.Faults{Loss: 1}).Wrap,
		Hardware: func() (verbs.Device, error) { return nil, errors.New("no hardware") },
	}
	return Config{Transports: devices.Transports()}
}

const (
	greeting = `{"version":2,"limits":{"max_message":1,"max_metadata":1},`
	softSide = `"body":{"soft":true,"qps":[1,2],"credits":4,"record_size":4096,"chunk_size":4096,"mtu":1024,"address":{"udp_port":9}}}`
)

func TestGarbageHandshakes(t *testing.T) {
	request := greeting + `"transport":"rc","body":{"soft":true}}` + "\n"
	for want, text := range map[string][]byte{
		"does not speak":       []byte("GET / HTTP/1.1\r\n\r\n"),
		"closed the":           envelopes(request)[:20],
		"exceeds the limit":    []byte(magic + "\xff\xff\xff\xff"),
		"malformed":            envelopes("{"),
		"version 0":            envelopes("{}"),
		"no limits":            envelopes(`{"version":2}`),
		`"pigeon"`:             envelopes(greeting + `"transport":"pigeon"}`),
		"gave up: out of luck": envelopes(`{"version":2,"error":"out of luck"}`),
		`"cubic"`:              envelopes(greeting + `"transport":"ud","body":{"soft":true,"cc":"cubic"}}`),
		"changed its kind":     envelopes(request + `{"body":{}}`),
		"an MTU of 1000":       envelopes(request + "{" + strings.Replace(softSide, "1024", "1000", 1)),
		"offered too little":   envelopes(request + "{" + strings.Replace(softSide, `"record_size":4096`, `"record_size":-4`, 1)),
	} {
		if _, _, err := Accept(t.Context(), says(text), isolated()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	link, _, err := Accept(t.Context(), says(envelopes(greeting+`"transport":"tcp","novelty":true,"body":{}}`)), Config{})
	if err != nil {
		t.Fatalf("a client of a later release was refused: %v", err)
	}
	_ = link.Close()
}

func TestStalledHandshakes(t *testing.T) {
	for _, said := range []int{0, 3, len(magic), len(magic) + 6} {
		for name, run := range map[string]func(context.Context, net.Conn) error{
			"Accept": func(ctx context.Context, socket net.Conn) error {
				_, _, err := Accept(ctx, socket, Config{})
				return err
			},
			"Dial": func(ctx context.Context, socket net.Conn) error {
				t := Target{Config: Config{}.WithDefaults()}
				_, err := t.try(ctx, t.newAttempt(newSetupConn(socket), way{"tcp", ""}, true))
				return err
			},
		} {
			for limit, want := range map[time.Duration]error{time.Second: context.DeadlineExceeded, time.Hour: errSlowSetup} {
				synctest.Test(t, func(t *testing.T) {
					near, far := net.Pipe()
					defer near.Close()
					go func() { _, _ = io.Copy(io.Discard, far) }()
					go func() { _, _ = far.Write(envelopes(greeting)[:said]) }()
					ctx, cancel := context.WithTimeout(t.Context(), limit)
					defer cancel()
					start := time.Now()
					if err := run(ctx, near); !errors.Is(err, want) || time.Since(start) != min(limit, defaultHandshakeTimeout) {
						t.Errorf("%s, stalled after %d bytes, gave %v after %v", name, said, err, time.Since(start))
					}
				})
			}
		}
	}
}

// FuzzHandshake says the same to an end of each kind: lines as envelopes, and then raw
// bytes, which may be more envelopes, a TLS handshake, pings or records. Each end must
// finish with an error or a connection that closes, and keep no memory.
func FuzzHandshake(f *testing.F) {
	const (
		done       = "\n" + `{"body":{}}`
		translated = `"from":"10.0.0.1:5","to":"10.0.0.2:6"`
	)
	udSide := strings.Replace(softSide, "[1,2]", `[1],"session":1,"epoch":2,"backlog":9000`, 1)
	f.Add(greeting+`"transport":"tcp","body":{}}`, []byte("\x01\x00\x00\x00\x05\x00\x00\x00\x01\x01\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00!"))
	f.Add(greeting+`"transport":"rc","body":{"soft":true,"cc":"timely","cc_params":{"beta":"0.5"}}}`+"\n{"+softSide+done, []byte{1, 2, 1, 3})
	f.Add(greeting+`"transport":"ud","body":{"soft":true,"recovery":"dcp","sl":1}}`+"\n{"+udSide+done, []byte{1})
	f.Add(greeting+`"transport":"rc","body":{"soft":true,`+translated+"}}\n{"+strings.Replace(softSide, "{", `{"proof":"7",`, 1), []byte{})
	for _, bond := range []string{`{"token":"t"}`, `{"token":"t","number":1}`} {
		f.Add(greeting+`"transport":"rc","body":{"soft":true,"bond":`+bond+"}}\n{"+softSide+done, []byte{})
	}
	for _, controller := range cc.Names() {
		f.Add(greeting+`"transport":"ud","body":{"soft":true,"cc":"`+controller+`","cc_params":{"reserve":"on"}}}`+"\n{"+udSide+done, []byte{})
	}
	f.Add(greeting+softSide+"\n"+`{"error":"no","tls":true}`, []byte{})
	f.Add(greeting+udSide+done, []byte{})
	f.Add(greeting+strings.Replace(softSide, "{", `{"binding":{"at":"127.0.0.1:9","token":"7"},`, 1), []byte{})
	f.Add("", envelopes(greeting + `"transport":"tcp","body":{}}`)[len(magic):])
	f.Add("", []byte("\x16\x03\x01\x00\x04\x01\x00\x00\x00"))
	f.Add("", []byte("\x15\x03\x03\x00\x02\x02\x28"))
	clientTLS, serverTLS := certs.New().Mutual()
	f.Fuzz(func(t *testing.T, lines string, raw []byte) {
		held, text := mem.Held(), append(envelopes(lines), raw...)
		cfg := isolated()
		if link, _, err := Accept(t.Context(), says(text), cfg); err == nil {
			heard := make(hearer)
			link.Start(linktest.New(t, link, heard))
			<-heard // since the peer has hung up
			_ = link.Close()
		}
		for _, transport := range cfg.Transports {
			h := newHandshake(newSetupConn(says(text)), Config{Options: transports.Options{Device: softroce.Name}}.WithDefaults(), false)
			if _, err := transport.Dial(t.Context(), &h.setup); err == nil {
				t.Errorf("%s connected, though no probe can have been answered", transport.Name())
			}
		}
		if lines == "" {
			_, _, accepted := Accept(t.Context(), says(text), Config{TLS: serverTLS})
			dialled := newSetupConn(says(text)).dialTLS(t.Context(), &Config{TLS: clientTLS}, "localhost:1")
			if accepted == nil || dialled == nil {
				t.Error("a peer without a certificate passed TLS")
			}
		}
		if mem.Held() > held {
			t.Errorf("%d bytes of buffers leaked", mem.Held()-held)
		}
	})
}

// A hearer drops what arrives, and is closed at the end.
type hearer chan struct{}

func (hearer) Record([]byte) error { return nil }
func (hearer) Chunk([]byte)        {}
func (hearer) ChunkSent()          {}
func (h hearer) Closed(error)      { close(h) }

package wiretest

import (
	"crypto/tls"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

var (
	// names are the keys whose values name one process or one connection. A recorded
	// envelope is given those of the live end that it stands in for.
	names = []string{"from", "to", "qps", "psn", "session", "epoch", "udp_port", "binding", "token", "proof"}
	// choices are the keys whose values are each end's own choice.
	choices = []string{"max_message", "credits", "record_size", "chunk_size", "backlog", "mtu"}
)

type setUp struct {
	name, transport, options string
	translated               bool
}

var setUps = []setUp{
	{"rc", "rc", "&cc=dcqcn&recovery=gbn", false},
	{"rc-options", "rc", "&cc=timely&cc.beta=0.5&recovery=irn&tclass=32&sl=1", false},
	{"rc-binding", "rc", "&cc=dcqcn&recovery=gbn", true},
	{"ud", "ud", "&cc=swift&recovery=irn", false},
}

// call makes a connection through r, and a call on it.
func (s setUp) call(t *testing.T, r *relay) {
	r.translates = s.translated
	serve(t, r)
	target := s.transport + "://" + r.Addr().String()
	if s.transport != "tcp" {
		target += "?device=soft" + s.options
	}
	conn, err := rpc.Dial(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	unary(t, testsvc.NewNotesClient(conn), conn)
	want(t, conn.Close(), nil)
	<-r.ended
}

func (s setUp) entries(t *testing.T) []recording.Entry {
	return recording.Entries(t, "setup-"+s.name, func() []recording.Entry {
		r, taped := tape(t, s.transport)
		s.call(t, r)
		return taped()
	})
}

// Each end is given the other's recorded envelopes in place of its live ones, which
// must say as much, and the connection must work.
func TestWireSetUp(t *testing.T) {
	for _, s := range setUps {
		t.Run(s.name, func(t *testing.T) {
			entries := s.entries(t)
			s.call(t, newRelay(t, s.transport, func(from, kind string, live []byte) []byte {
				e := entries[0]
				entries = entries[1:]
				if e.Label != from+" "+kind || kind == magic {
					want(t, recording.Entry{Label: from + " " + kind, Bytes: live}, e)
					return live
				}
				recording.Covers(t, live[4:], e.Bytes[4:], slices.Concat(names, choices)...)
				recorded := recording.Object(t, e.Bytes[4:])
				rename(recorded, recording.Object(t, live[4:]))
				return enveloped(must(json.Marshal(recorded)))
			}))
			want(t, len(entries), 0)
		})
	}
}

func rename(recorded, live map[string]any) {
	for key, value := range recorded {
		if slices.Contains(names, key) && live[key] != nil {
			recorded[key] = live[key]
		} else if inner, ok := value.(map[string]any); ok {
			other, _ := live[key].(map[string]any)
			rename(inner, other)
		}
	}
}

// After set-up, a ping is answered, and any other byte ends the connection.
func TestWirePing(t *testing.T) {
	entries := setUps[0].entries(t)
	_, conn := dialServer(t)
	device := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer device.Close()
	own := map[string]any{"body": map[string]any{
		"from": conn.LocalAddr().String(), "to": conn.RemoteAddr().String(),
		"address": map[string]any{"udp_port": device.LocalAddr().(*net.UDPAddr).Port},
	}}
	for _, e := range entries {
		switch from, kind, _ := strings.Cut(e.Label, " "); {
		case from == server:
			must(readUnit(conn, kind))
		case kind == magic:
			must(conn.Write(e.Bytes))
		default:
			recorded := recording.Object(t, e.Bytes[4:])
			rename(recorded, own)
			must(conn.Write(enveloped(must(json.Marshal(recorded)))))
		}
	}
	answer := []byte{1}
	must(conn.Write(answer))
	must(conn.Read(answer))
	want(t, answer, []byte{2})
	must(conn.Write([]byte{3}))
	wantHangUp(t, conn)
}

// A magicFirst puts the magic before TLS in each direction.
type magicFirst struct {
	net.Conn
	heard bool
}

func (m *magicFirst) Read(b []byte) (int, error) {
	if !m.heard {
		if _, err := readUnit(m.Conn, magic); err != nil {
			return 0, err
		}
		m.heard = true
	}
	return m.Conn.Read(b)
}

// The recorded envelopes go through TLS, whose own bytes cannot be replayed.
func TestWireTLS(t *testing.T) {
	entries := recordingOf(t, "unary", scenarios["unary"])
	clientTLS, serverTLS := certs.New().Mutual()
	clientTLS.ServerName = "localhost"
	l := listen(t)
	serve(t, l, rpc.TLS(serverTLS), rpc.ClearData())
	for _, offered := range [][]string{{"verbatim"}, {"verbatim-clear", "verbatim"}, {"verbatim", "of-a-later-version"}} {
		conn := bound(t, must(net.Dial("tcp", l.Addr().String())))
		must(conn.Write(entries[0].Bytes))
		clientTLS.NextProtos = offered
		session := tls.Client(&magicFirst{Conn: conn}, clientTLS.Clone())
		play(t, session, client, []recording.Entry{entries[1], entries[3]})
		want(t, session.ConnectionState().NegotiatedProtocol, offered[0])
	}
}

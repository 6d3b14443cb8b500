package mcast

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
)

// FuzzRoutes says any text to a switch, as its control connection.
func FuzzRoutes(f *testing.F) {
	f.Add(`{"switch":1,"leaves":2}` + "\n" + `{"sender":{"address":"10.0.0.2:9","qp":1},"first":5,` +
		`"receivers":[{"address":"10.0.0.3:9","qp":2},{"address":"10.0.0.4:9","qp":3}]}`)
	f.Add(`{"switch":9,"leaves":256} {"error":"no"}`)
	f.Fuzz(func(t *testing.T, text string) { askSwitch(t, text) })
}

// A monologue is a connection whose peer says its text and hangs up.
type monologue struct {
	net.Conn // nil
	text     io.Reader
	answer   bytes.Buffer
}

func (m *monologue) Read(b []byte) (int, error)  { return m.text.Read(b) }
func (m *monologue) Write(b []byte) (int, error) { return m.answer.Write(b) }
func (*monologue) Close() error                  { return nil }
func (*monologue) SetDeadline(time.Time) error   { return nil }
func (*monologue) RemoteAddr() net.Addr          { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, 2)} }

// askSwitch returns what a new switch at 10.0.0.1:49152 answers, which must be whole messages.
func askSwitch(t *testing.T, text string) (answers []string) {
	wire := vnet.New(1).AddHost(vnet.Link{})
	s := &Switch{
		cfg: SwitchConfig{Logger: slog.New(slog.DiscardHandler)}, engine: mcswitch.New(wire, rand.NewPCG(1, 2)),
		backlog: wire.Backlog(), life: t.Context(),
	}
	var err error
	if s.driver, err = driver.New(s.engine); err != nil {
		t.Fatal(err)
	}
	defer s.driver.Close()
	conn := &monologue{text: strings.NewReader(text)}
	s.serve(conn)
	for answer := range strings.Lines(conn.answer.String()) {
		if !json.Valid([]byte(answer)) {
			t.Errorf("the switch said %q", answer)
		}
		answers = append(answers, strings.TrimSpace(answer))
	}
	if len(answers) < 1 || len(answers) > 2 {
		t.Errorf("the switch said %q", answers)
	}
	return answers
}

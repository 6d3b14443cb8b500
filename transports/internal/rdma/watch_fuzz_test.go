package rdma

import (
	"errors"
	"net"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A recital is a socket whose peer says a text, and reads whatever it is sent.
type recital struct {
	net.Conn
	text *strings.Reader
}

func (r recital) Read(b []byte) (int, error) { return r.text.Read(b) }
func (recital) Write(b []byte) (int, error)  { return len(b), nil }

// steps is a [Resumer] that notes a letter for each step. It cannot connect to a PSN of 0.
type steps struct{ strings.Builder }

func (s *steps) Suspend() (Position, error) {
	s.WriteByte('s')
	return Position{}, nil
}

func (s *steps) Reconnect(_, peer Position) error {
	if peer.PSN == 0 {
		s.WriteByte('f')
		return errors.New("on purpose")
	}
	s.WriteByte('c')
	return nil
}

func (s *steps) Resume() { s.WriteByte('r') }

func FuzzWatch(f *testing.F) {
	at := "\x05" + strings.Repeat("\x00", 16)
	good, bad := at+"\x01\x00\x00\x00", at+"\x00\x00\x00\x00"
	f.Add("\x01\x02\x0312345678")
	f.Add("\x04" + good + "\x01\x06\x01\x04" + good)
	f.Add("\x04" + bad + "\x06\x01" + good + "\x06\x00" + good + "\x06\x01")
	f.Add("\x06\x01" + good)
	onlyWhenConnected := regexp.MustCompile(`^(s(f|c|cr))*s?$`)
	f.Fuzz(func(t *testing.T, text string) {
		synctest.Test(t, func(t *testing.T) {
			taken, start := new(steps), time.Now()
			w := &watch{socket: recital{text: strings.NewReader(text)}, timeout: 2 * time.Second, resumer: taken, admit: func(uint64) {}}
			if err := w.read(func() {}); err == nil {
				t.Error("the watch ended without a cause")
			}
			if !onlyWhenConnected.MatchString(taken.String()) {
				t.Errorf("the link took the steps %q", taken)
			}
			if restarts := strings.Count(taken.String(), "s"); restarts > 1+int(time.Since(start)/MaxTimeout) {
				t.Errorf("the peer had the queue pairs restarted %d times in %v", restarts, time.Since(start))
			}
		})
	})
}

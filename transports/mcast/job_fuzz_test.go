package mcast

import (
	"encoding/json"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/aggregate/enrol"
)

// A rankConn has only its addresses.
type rankConn struct{ net.Conn }

func (rankConn) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (rankConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// FuzzEnrolments has ranks ask a switch for anything, and then leave. Its jobs must fit in the memory
// that they have reserved, and all of that must come back.
func FuzzEnrolments(f *testing.F) {
	f.Add(`{"job":1,"ranks":2,"rank":1,"window":65536,"piece":4096} {"job":1,"ranks":2,"rank":0,"window":4096,"piece":1024}`)
	f.Add(`{"job":1,"ranks":3,"via":5,"window":9999999,"piece":1024} {"job":1,"ranks":3,"rank":2,"via":5,"window":9999,"piece":1024}` +
		`{"job":1,"ranks":3,"rank":1,"window":9999,"piece":1024} {"job":2,"ranks":1,"window":4096,"piece":4096}`)
	const memory = 64 << 10
	s, err := ListenSwitch("127.0.0.1:0", SwitchConfig{SlotMemory: memory, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		f.Fatal(err)
	}
	defer s.Close()
	f.Fuzz(func(t *testing.T, text string) {
		var enrolled []*job
		for in := json.NewDecoder(strings.NewReader(text)); ; {
			var r enrol.Request
			if in.Decode(&r) != nil {
				break
			}
			j, _, err := s.enrol(&r, rankConn{})
			if err != nil {
				continue
			}
			enrolled = append(enrolled, j)
			if whole := len(j.enrolled) == j.size; s.jobs.reserved > memory || whole != (j.terms.Slots > 0) || len(j.children)*j.terms.Memory() > j.reserved {
				t.Errorf("%d bytes are reserved, and a job is %+v", s.jobs.reserved, j)
			}
		}
		for _, j := range enrolled {
			s.withdraw(j)
		}
		if s.jobs.reserved != 0 || len(s.jobs.byID) != 0 {
			t.Errorf("%d jobs are left, with %d bytes", len(s.jobs.byID), s.jobs.reserved)
		}
	})
}

package wiretest

import (
	"encoding/binary"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/recording"
)

// This file reads frames as docs/wire.md gives them for version 2. It shares no code
// with the product, and must not follow its changes.

const (
	recordLane, chunkLane = 1, 2

	kindMessage, kindHeader, kindWindow, kindCredit, kindClose = 1, 2, 6, 7, 14
)

// An event is a frame, or a chunk if its kind is 0.
type event struct {
	kind, flags  byte
	stream       uint64
	count, value int
	header, body []byte
}

// A lanes joins one direction's records into events.
type lanes struct{ frames []byte }

func (l *lanes) take(record []byte) (events []event) {
	if le.Uint32(record) == chunkLane {
		return []event{{body: record[8:]}}
	}
	for l.frames = append(l.frames, record[8:]...); len(l.frames) >= 16; {
		b := l.frames
		e := event{kind: b[0], flags: b[1], stream: le.Uint64(b) >> 16, count: int(le.Uint32(b[8:])), value: int(le.Uint32(b[12:]))}
		header, body := 0, 0
		if e.kind == kindMessage || e.kind == kindHeader || e.kind == kindClose {
			header, e.count = e.count, 0
		}
		if e.kind == kindMessage && e.value <= 32<<10 {
			body = e.value
		}
		if len(b) < 16+body+header {
			break
		}
		e.body, e.header, l.frames = b[16:][:body], b[16+body:][:header], b[16+body+header:]
		if e.kind != kindWindow && e.kind != kindCredit { // which are the receiver's choice
			events = append(events, e)
		}
	}
	return events
}

var randomName = regexp.MustCompile(`"(sender|member)":\d+`)

// meaning leaves out what differs from run to run, or is only for people to read.
func (e event) meaning() string {
	const hasMethod, hasTimeout, refused = 2, 4, 64
	h := e.header
	switch {
	case len(h) == 0:
	case h[0] == '{':
		h = randomName.ReplaceAll(h, []byte(`"$1":0`))
	case h[0]&refused != 0:
		h = h[:2]
	case h[0]&(hasMethod|hasTimeout) == hasMethod|hasTimeout:
		at := 2 + int(h[1])
		timeout, n := binary.Uvarint(h[at:])
		h = slices.Concat(h[:at], []byte(time.Duration(timeout).Round(time.Hour).String()), h[at+n:])
	}
	return fmt.Sprintf("kind %d, flags %d, stream %d, count %d, value %d, header [%s], body [%s]",
		e.kind, e.flags, e.stream, e.count, e.value, recording.Spell(h), recording.Spell(e.body))
}

// A player is one end of a recorded tcp connection, and faces a live one. It says what
// that end said, and expects the events that it heard.
type player struct {
	t    *testing.T
	conn net.Conn

	recorded, live lanes
	heard          []event
}

func play(t *testing.T, conn net.Conn, end string, entries []recording.Entry) {
	t.Helper()
	p := &player{t: t, conn: conn}
	for _, e := range entries {
		switch from, kind, _ := strings.Cut(e.Label, " "); {
		case from == end:
			if _, err := conn.Write(e.Bytes); err != nil {
				t.Fatal(err)
			}
		case kind == envelope:
			recording.Covers(t, p.read(kind)[4:], e.Bytes[4:], "max_message")
		case kind == magic:
			if got := p.read(kind); string(got) != string(e.Bytes) {
				t.Fatalf("the connection starts with %q", got)
			}
		default:
			p.expect(p.recorded.take(e.Bytes))
		}
	}
}

func (p *player) read(kind string) []byte {
	unit, err := readUnit(p.conn, kind)
	if err != nil {
		p.t.Fatalf("no %s came: %v", kind, err)
	}
	return unit
}

func (p *player) hear() {
	record := p.read(tcpRecord)
	lane, size := le.Uint32(record), len(record)-8
	if size > map[uint32]int{recordLane: 32 << 10, chunkLane: 256 << 10}[lane] {
		p.t.Fatalf("version 2 takes no record of %d bytes on lane %d", size, lane)
	}
	p.heard = append(p.heard, p.live.take(record)...)
}

func (p *player) expect(events []event) {
	for _, want := range events {
		for len(p.heard) == 0 {
			p.hear()
		}
		if got := p.heard[0].meaning(); got != want.meaning() {
			p.t.Fatalf("this came:\n\t%s\nwhere version 2 sent\n\t%s", got, want.meaning())
		}
		p.heard = p.heard[1:]
	}
}

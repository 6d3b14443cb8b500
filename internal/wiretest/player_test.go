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
)

// This file reads frames as docs/wire.md gives them for version 1. It shares no code
// with the product, and must not follow its changes.

const (
	eagerLane, bulkLane = 1, 2

	kindMessage, kindAnnounce, kindGrant, kindWindow, kindCredit, kindProbe, kindEcho = 1, 2, 3, 4, 5, 8, 9

	firstCredit, firstWindow, messageCost = 512 << 10, 2 << 20, 512
)

// An event is a frame, or a chunk if its kind is 0.
type event struct {
	kind, flags  byte
	value        int
	stream       uint64
	header, body []byte
}

func pad(n int) int { return (n + 7) &^ 7 }

// A lanes joins one direction's records into events.
type lanes struct{ eager []byte }

func (l *lanes) take(record []byte) (events []event) {
	if le.Uint32(record) == bulkLane {
		return []event{{body: record[8:]}}
	}
	for l.eager = append(l.eager, record[8:]...); len(l.eager) >= 16; {
		b := l.eager
		e := event{kind: b[0], flags: b[1], value: int(le.Uint32(b[4:])), stream: le.Uint64(b[8:])}
		header, body, count := int(le.Uint16(b[2:])), 0, 1
		switch e.kind {
		case kindMessage, kindProbe, kindEcho:
			body = e.value
		case kindGrant: // how many are granted at once is the receiver's choice
			count, e.value = e.value, 1
		}
		if len(b) < 16+pad(header)+pad(body) {
			break
		}
		e.header, e.body, l.eager = b[16:][:header], b[16+pad(header):][:body], b[16+pad(header)+pad(body):]
		events = append(events, slices.Repeat([]event{e}, count)...)
	}
	return events
}

var randomName = regexp.MustCompile(`"(sender|seat)":\d+`)

// meaning leaves out what differs from run to run, or is only for people to read.
func (e event) meaning() string {
	const hasMethod, hasTimeout, refused = 4, 8, 128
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
	return fmt.Sprintf("kind %d, flags %d, value %d, stream %d, header [%s], body [%s]", e.kind, e.flags, e.value, e.stream, Spell(h), Spell(e.body))
}

// A player is one end of a recorded tcp connection, and faces a live one. It says what
// that end said, as far as flow control lets it, and expects the events that it heard.
type player struct {
	t    *testing.T
	conn net.Conn

	own, recorded, live lanes
	heard               []event
	creditUsed          int
	windowUsed          map[uint64]int
}

func play(t *testing.T, conn net.Conn, end string, entries []Entry) {
	t.Helper()
	p := &player{t: t, conn: conn, windowUsed: map[uint64]int{}}
	for _, e := range entries {
		switch from, kind, _ := strings.Cut(e.Label, " "); {
		case from == end:
			p.say(kind, e.Bytes)
		case kind == envelope:
			Covers(t, p.read(kind)[4:], e.Bytes[4:], "max_message")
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

func (p *player) say(kind string, unit []byte) {
	if kind == tcpRecord {
		for _, e := range p.own.take(unit) {
			if e.kind != kindMessage && e.kind != kindAnnounce {
				continue
			}
			p.creditUsed += messageCost + pad(len(e.header)) + pad(len(e.body))
			for p.creditUsed > firstCredit || p.windowUsed[e.stream] >= firstWindow {
				p.hear()
			}
			p.windowUsed[e.stream] += messageCost + len(e.header) + e.value
		}
	}
	if _, err := p.conn.Write(unit); err != nil {
		p.t.Fatal(err)
	}
}

func (p *player) hear() {
	const largestEager, largestChunk = 40952, 256 << 10
	record := p.read(tcpRecord)
	lane, size := le.Uint32(record), len(record)-8
	if (lane != eagerLane || size > largestEager || size%8 != 0) && (lane != bulkLane || size > largestChunk) {
		p.t.Fatalf("version 1 takes no record of %d bytes on lane %d", size, lane)
	}
	for _, e := range p.live.take(record) {
		switch e.kind {
		case kindWindow:
			p.windowUsed[e.stream] -= e.value
		case kindCredit:
			p.creditUsed -= e.value
		default:
			p.heard = append(p.heard, e)
		}
		if p.creditUsed < 0 || p.windowUsed[e.stream] < 0 {
			p.t.Fatalf("more was returned than was taken: %s", e.meaning())
		}
	}
}

func (p *player) expect(events []event) {
	for _, want := range events {
		if want.kind == kindWindow || want.kind == kindCredit {
			continue // when to return them is the receiver's choice
		}
		for len(p.heard) == 0 {
			p.hear()
		}
		if got := p.heard[0].meaning(); got != want.meaning() {
			p.t.Fatalf("this came:\n\t%s\nwhere version 1 sent\n\t%s", got, want.meaning())
		}
		p.heard = p.heard[1:]
	}
}

package roce

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// layout checks a header against its bytes, both ways.
func layout[H interface {
	comparable
	Append([]byte) []byte
}](t *testing.T, h H, parse func([]byte) H, want string) {
	t.Helper()
	if got := h.Append(nil); !bytes.Equal(got, unhex(t, want)) {
		t.Errorf("%+v is %x, want %s", h, got, want)
	}
	if got := parse(unhex(t, want)); got != h {
		t.Errorf("%s is %+v, want %+v", want, got, h)
	}
}

func TestHeaderLayouts(t *testing.T) {
	layout(t, BTH{Opcode: SendOnly, Pad: 3, AckReq: true, DestQP: 0x123456, PSN: 0xabcdef}, ParseBTH, "04 70 ffff 00 123456 80 abcdef")
	layout(t, BTH{Opcode: SendFirst | Extended, DestQP: 1, Trimmable: true}, ParseBTH, "c0 40 ffff 01 000001 00 000000")
	layout(t, BTH{Opcode: CNP, DestQP: 0xd2}, ParseBTH, "81 00 ffff 40 0000d2 00 000000")
	layout(t, AETH{Syndrome: NAKSequence, MSN: 0x010203}, ParseAETH, "60 010203")
	layout(t, DETH{QKey: 0x11223344, SourceQP: 0x556677}, ParseDETH, "11223344 00 556677")
	layout(t, Placement{Message: 1, Offset: 2, Stamp: 3}, ParsePlacement, "00000001 00000002 00000003")
	layout(t, Echo{Stamp: 1, Held: 2, Marks: 3}, ParseEcho, "00000001 00000002 0003 0000")
	if held := ParseEcho(Echo{Held: time.Hour}.Append(nil)).Held; held != math.MaxUint32 {
		t.Errorf("an hour was sent as %v, want the most that fits", held)
	}
}

func TestParse(t *testing.T) {
	for _, test := range []struct {
		name, packet, body string
		err                error
	}{
		{"padded", "04 70 ffff 00000001 00000002 aa000000 00000000", "aa", nil},
		{"empty", "04 40 ffff 00000001 00000002 00000000", "", nil},
		{"limited member", "04 40 7fff 00000001 00000002 00000000", "", nil},
		{"no ICRC", "04 40 ffff 00000001 00000002", "", ErrLength},
		{"part of a word", "04 40 ffff 00000001 00000002 aa 00000000", "", ErrLength},
		{"padding without payload", "04 50 ffff 00000001 00000002 00000000", "", ErrLength},
		{"trimmed to another size", "04 40 ffff 03000001 00000002 00000000", "", ErrLength},
		{"version", "04 41 ffff 00000001 00000002 00000000", "", ErrVersion},
		{"partition", "04 40 8001 00000001 00000002 00000000", "", ErrPartition},
	} {
		if _, body, err := Parse(unhex(t, test.packet)); !errors.Is(err, test.err) || hex.EncodeToString(body) != test.body {
			t.Errorf("%s: body %x and error %v, want %s and %v", test.name, body, err, test.body, test.err)
		}
	}
}

func TestPSNsWrap(t *testing.T) {
	for _, p := range []PSN{0, 1, 1 << 23, 1<<24 - 1} {
		for _, n := range []int{0, 1, -1, 1<<23 - 1, -1 << 23} {
			if q := p.Add(uint64(n)); q > mask24 || q.Sub(p) != n {
				t.Errorf("%#x + %d is %#x, which is %d later", p, n, q, q.Sub(p))
			}
		}
	}
}

func TestRNRWaits(t *testing.T) {
	for code, micros := range map[Syndrome]time.Duration{0: 655360, 1: 10, 2: 20, 3: 30, 5: 60, 10: 320, 12: 640, 19: 7680, 31: 491520} {
		if s := 0x20 | code; !s.IsRNR() || s.IsACK() || s.IsNAK() || s.RNRWait() != micros*time.Microsecond {
			t.Errorf("syndrome %#x waits %v, want %d µs", s, s.RNRWait(), micros)
		}
	}
}

func TestTrim(t *testing.T) {
	for _, test := range []struct {
		size            int
		trimmable, want bool
	}{{1024, true, true}, {TrimmedSize + 4, true, true}, {TrimmedSize, true, false}, {1024, false, false}} {
		packet := append(BTH{Trimmable: test.trimmable}.Append(nil), make([]byte, test.size-BTHSize)...)
		left, ok := Trim(packet)
		h, _, err := Parse(left)
		if err != nil || ok != test.want || h.Trimmed != ok || ok && len(left) != TrimmedSize || !ok && len(left) != test.size {
			t.Errorf("%+v: trimmed %v to %d bytes, which parse as %+v, %v", test, ok, len(left), h, err)
		}
	}
}

// checkHeaders reads the start of b as each header that can follow a BTH. What is
// read must come back the same from its own encoding.
func checkHeaders(t *testing.T, b []byte) {
	roundTrip(t, b, AETHSize, ParseAETH)
	roundTrip(t, b, DETHSize, ParseDETH)
	roundTrip(t, b, PlacementSize, ParsePlacement)
	roundTrip(t, b, EchoSize, ParseEcho)
	roundTrip(t, b, BindingSize, ParseBinding)
	roundTrip(t, b, FragmentSize, ParseFragment)
}

func roundTrip[H interface {
	comparable
	Append([]byte) []byte
}](t *testing.T, b []byte, size int, parse func([]byte) H) {
	if len(b) < size {
		return
	}
	h := parse(b[:size:size])
	if again := h.Append(nil); len(again) != size || parse(again) != h {
		t.Fatalf("%x is read as %+v, and that is written as %x", b[:size], h, again)
	}
}

// checkTelemetry adds a hop to a packet, as a switch does. That must leave the
// earlier hops as they are.
func checkTelemetry(t *testing.T, packet []byte) {
	field := Telemetry(packet)
	if field == nil {
		return
	}
	want := AppendHops(nil, field)
	if len(want) == 0 {
		return
	}
	if RecordHop(packet, want[0]) {
		want = append(want, want[0])
	}
	if got := AppendHops(nil, field); !slices.Equal(got, want) || len(got) > MaxHops {
		t.Fatalf("the hops are %+v, want %+v", got, want)
	}
}

// FuzzParse reads any bytes as a packet, with its headers and its telemetry, and seals them.
func FuzzParse(f *testing.F) {
	f.Add(unhex(f, "dd 40 ffff 00000000 01000000 0102030405060708 0000000000000000 00000000"))
	f.Add(unhex(f, "c4 40 ffff 00000001 02000002 00000001 00000400 00000003 0200"+strings.Repeat("07 000100 000200 123456", MaxHops)+"00000000"))
	f.Add(unhex(f, "04 70 ffff 00000001 80000002 aa000000 00000000"))
	f.Add(unhex(f, "81 00 ffff 400000d2 00000000 00000000000000000000000000000000 00000000"))
	f.Add(append(BTH{Trimmable: true}.Append(nil), make([]byte, TrimmedSize)...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		h, body, err := Parse(packet)
		if err != nil {
			return
		}
		if BTHSize+len(body)+int(h.Pad)+len(Telemetry(packet))+ICRCSize != len(packet) || !bytes.HasPrefix(packet[BTHSize:], body) {
			t.Fatalf("a body of %d bytes and %d of padding", len(body), h.Pad)
		}
		checkHeaders(t, body)
		if h.Opcode == CNP {
			h.Pad = 0
		}
		h.Trimmed = false // only a switch sets it
		if again := ParseBTH(h.Append(nil)); again != h {
			t.Fatalf("%+v comes back as %+v", h, again)
		}

		var icrc ICRC
		packet = bytes.Clone(packet)
		sent := Envelope{Source: overIPv4.Source, Destination: overIPv4.Destination, ID: uint16(h.PSN)}
		icrc.Seal(&sent, packet)
		checkTelemetry(t, packet) // which the ICRC must not notice
		if id, ok := icrc.Check(&overIPv4, packet); !ok || id != sent.ID && !isTranslated(packet) {
			t.Fatalf("identification %d was solved as %d, %v", sent.ID, id, ok)
		}
	})
}

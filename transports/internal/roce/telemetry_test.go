package roce

import (
	"math"
	"testing"
	"time"
)

func askingPacket(payload string) []byte {
	packet := append(BTH{Opcode: SendOnly, Pad: PadFor(len(payload)), Trimmable: true}.Append(nil), payload...)
	packet = append(packet, make([]byte, int(PadFor(len(payload)))+TelemetrySize+ICRCSize)...)
	MarkTelemetry(packet)
	new(ICRC).Seal(&overIPv4, packet)
	return packet
}

func TestHopsLeaveThePayloadAndTheICRCAlone(t *testing.T) {
	packet := askingPacket("hello")
	hop := func(i int) Hop {
		return Hop{uint8(i), time.Duration(1000 * i), int64(1600 * i), int64(50 * i), 128_000}
	}
	for i := range MaxHops + 1 {
		if RecordHop(packet, hop(i)) != (i < MaxHops) {
			t.Errorf("hop %d found room: %v", i, i >= MaxHops)
		}
	}
	_, body, err := Parse(packet)
	if _, ok := new(ICRC).Check(&overIPv4, packet); !ok || err != nil || string(body) != "hello" {
		t.Errorf("the ICRC holds: %v; the body is %q, %v", ok, body, err)
	}
	Telemetry(packet)[0] = 0xff // a hostile count
	hops := AppendHops(nil, Telemetry(packet))
	for i := range MaxHops {
		if len(hops) != MaxHops || hops[i] != hop(i) {
			t.Fatalf("hop %d of %+v is not %+v", i, hops, hop(i))
		}
	}
}

func TestOnlyPacketsThatAskRecordHops(t *testing.T) {
	trimmed, _ := Trim(askingPacket("hello"))
	for _, packet := range [][]byte{nil, make([]byte, 256), askingPacket("")[:BTHSize+ICRCSize], trimmed} {
		if RecordHop(packet, Hop{}) {
			t.Errorf("a hop went into %x", packet)
		}
	}
}

func TestHopsSurviveRoundingAndWrapping(t *testing.T) {
	through := func(h Hop) Hop {
		packet := askingPacket("")
		RecordHop(packet, h)
		return AppendHops(nil, Telemetry(packet))[0]
	}
	for n := int64(1); n < 1<<37; n += 1 + n/7 {
		if got := through(Hop{Queue: n}).Queue; math.Abs(float64(got-n)) > float64(n)/256 {
			t.Fatalf("a queue of %d became %d", n, got)
		}
	}
	if got := through(Hop{Queue: math.MaxInt64, Rate: -1}); got.Queue < 1<<37 || got.Rate != 0 {
		t.Errorf("values beyond the range became %+v", got)
	}
	first, second := through(Hop{Time: 1<<30 - 100, Sent: 1<<40 - 160}), through(Hop{Time: 1<<30 + 50, Sent: 1<<40 + 32})
	if sent, elapsed := second.Since(first); sent != 192 || elapsed != 150 {
		t.Errorf("across a wrap, %d bytes in %v", sent, elapsed)
	}
	if _, elapsed := first.Since(second); elapsed != -150 {
		t.Errorf("the earlier record is %v after the later", elapsed)
	}
}

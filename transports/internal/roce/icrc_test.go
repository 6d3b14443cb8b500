package roce

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

var (
	overIPv4 = Envelope{Source: netip.MustParseAddrPort("10.1.2.3:50000"), Destination: netip.MustParseAddrPort("10.4.5.6:4791")}
	overIPv6 = Envelope{Source: netip.MustParseAddrPort("[fd00::1]:50000"), Destination: netip.MustParseAddrPort("[fd00::2]:4791")}
)

// naiveICRC lays out the masked headers, and divides a bit at a time.
func naiveICRC(e Envelope, packet []byte) []byte {
	word := func(n int) []byte { return []byte{byte(n >> 8), byte(n)} }
	ones := func(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }
	if packet[8]&1 != 0 {
		nowhere := netip.MustParseAddrPort("[::]:0")
		e = Envelope{Source: nowhere, Destination: nowhere}
	}
	if packet[8]&2 != 0 && len(packet) >= 68 {
		packet = slices.Concat(packet[:len(packet)-56], ones(56))
	}
	ip := slices.Concat([]byte{0x6f}, ones(3), word(8+len(packet)), []byte{17}, ones(1))
	if e.Source.Addr().Is4() {
		ip = slices.Concat([]byte{0x45}, ones(1), word(28+len(packet)), word(int(e.ID)), word(0x4000), ones(1), []byte{17}, ones(2))
	}
	crc := ^uint32(0)
	for _, b := range slices.Concat(
		ones(8), ip, e.Source.Addr().AsSlice(), e.Destination.Addr().AsSlice(),
		word(int(e.Source.Port())), word(int(e.Destination.Port())), word(8+len(packet)), ones(2),
		packet[:4], ones(1), packet[5:len(packet)-ICRCSize],
	) {
		crc ^= uint32(b)
		for range 8 {
			crc = crc>>1 ^ 0xedb88320*(crc&1)
		}
	}
	return binary.LittleEndian.AppendUint32(nil, ^crc)
}

func randomPacket(random *rand.Rand) []byte {
	packet := make([]byte, BTHSize+ICRCSize+4*random.IntN(1<<random.IntN(11)+1))
	for i := range packet {
		packet[i] = byte(random.Uint32())
	}
	return packet
}

func TestICRCMatchesNaive(t *testing.T) {
	var icrc ICRC
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		e, packet := []Envelope{overIPv4, overIPv6}[seed%2], randomPacket(random)
		e.ID = uint16(random.Uint32())
		want := naiveICRC(e, packet)

		rest := packet[:len(packet)-ICRCSize-len(Telemetry(packet))]
		n := min(len(rest), BTHSize+random.IntN(32))
		icrc.Begin(&e, len(packet), rest[:n])
		for rest = rest[n:]; len(rest) > 0; rest = rest[n:] {
			n = min(len(rest), random.IntN(1<<random.IntN(12)))
			icrc.Write(rest[:n])
		}
		if Telemetry(packet) != nil {
			icrc.WriteTelemetry()
		}
		if got := icrc.Append(nil); !bytes.Equal(got, want) {
			t.Fatalf("seed %d: in pieces the ICRC is %x, want %x", seed, got, want)
		}
		icrc.Seal(&e, packet)
		if !bytes.HasSuffix(packet, want) {
			t.Fatalf("seed %d: Seal wrote %x, want %x", seed, packet[len(packet)-ICRCSize:], want)
		}
	}
}

func TestCheckSolvesForTheIdentification(t *testing.T) {
	var icrc ICRC
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		sent, guess, packet := overIPv4, overIPv4, randomPacket(random)
		packet[8] &^= translated
		sent.ID, guess.ID = uint16(random.Uint32()), uint16(random.IntN(64))
		copy(packet[len(packet)-ICRCSize:], naiveICRC(sent, packet))
		packet[4] = byte(random.Uint32()) // switches may change it
		if id, ok := icrc.Check(&guess, packet); !ok || id != sent.ID {
			t.Fatalf("seed %d: identification %d was solved as %d, %v", seed, sent.ID, id, ok)
		}
	}
}

func TestCheckCatchesDamage(t *testing.T) {
	var icrc ICRC
	for _, e := range []Envelope{overIPv4, overIPv6} {
		packet := make([]byte, 256)
		icrc.Seal(&e, packet)
		for bit := range 8 * len(packet) {
			packet[bit/8] ^= 1 << (bit % 8)
			if _, ok := icrc.Check(&e, packet); ok != (bit/8 == 4) {
				t.Errorf("from %v with bit %d flipped, Check says %v", e.Source, bit, ok)
			}
			packet[bit/8] ^= 1 << (bit % 8)
		}
		e.Source, e.Destination = e.Destination, e.Source
		if _, ok := icrc.Check(&e, packet); ok {
			t.Errorf("a packet passed as from %v", e.Source)
		}
	}
}

func TestTranslatedPacketsPassUnderAnyEnvelope(t *testing.T) {
	var icrc ICRC
	packet := make([]byte, 256)
	MarkTranslated(packet)
	icrc.Seal(&overIPv6, packet)
	for bit := range 8 * len(packet) {
		packet[bit/8] ^= 1 << (bit % 8)
		if _, ok := icrc.Check(&overIPv4, packet); ok != (bit/8 == 4) {
			t.Errorf("with bit %d flipped, Check says %v", bit, ok)
		}
		packet[bit/8] ^= 1 << (bit % 8)
	}
}

func TestPacketsCostNoAllocation(t *testing.T) {
	var icrc ICRC
	packet, sent := make([]byte, 4112), overIPv4
	sent.ID = 7
	allocs := testutil.Allocations(0, 10, func() {
		BTH{Opcode: SendOnly}.Append(packet[:0])
		icrc.Seal(&sent, packet)
		_, _, err := Parse(packet)
		if _, ok := icrc.Check(&overIPv4, packet); !ok || err != nil {
			t.Fatal(ok, err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

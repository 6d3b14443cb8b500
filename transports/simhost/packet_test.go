package simhost

import (
	"bytes"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

func TestAShortenedPacketIsRestoredWhole(t *testing.T) {
	buf := bytes.Repeat([]byte{0xff}, 2000)
	for size := AckSize; size < len(buf); size += 44 {
		for _, test := range []struct{ telemetry, zeros bool }{{false, true}, {true, true}, {false, false}} {
			packet := append(roce.BTH{DestQP: 7}.Append(nil), make([]byte, size-roce.BTHSize)...)
			packet[size-1] = 1
			if test.telemetry {
				roce.MarkTelemetry(packet)
			}
			if !test.zeros {
				packet[size-roce.ICRCSize-1] = 1
			}
			short := Shorten(nil, packet)
			RecordHop(packet, Hop{Port: 3, Rate: 1e9})
			RecordHop(short, Hop{Port: 3, Rate: 1e9})
			if !bytes.Equal(Restore(buf, short, size), packet) || test.zeros && len(short) > 120 {
				t.Fatalf("%+v: %d bytes were kept in %d, and restored otherwise", test, size, len(short))
			}
		}
	}
}

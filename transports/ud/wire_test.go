package ud

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/recording"
)

// Package packettest replays whole sessions. Here each field has a value of its own.
func TestWireHeader(t *testing.T) {
	p := recording.Open(t, "ud-header")
	for _, c := range []struct {
		label string
		kind  kind
		flags flags
	}{
		{"record, prompt", kindRecord, flagPrompt},
		{"piece, last", kindChunk, flagLast},
		{"acknowledgement, gap", kindAck, flagGap},
		{"acknowledgement, notification", kindAck, flagNotify},
		{"acknowledgement, telemetry", kindAck, flagTelemetry},
		{"trim notice", kindTrim, 0},
		{"request", kindRequest, 0},
		{"grant", kindGrant, 0},
	} {
		h := header{kind: c.kind, flags: c.flags, marks: 1, session: 2, epoch: 3, seq: 4, stamp: 5, number: 6, piece: 7, expected: 8, echo: 9, held: 10}
		written := make([]byte, headerSize)
		h.put(written)
		recording.Value(p, c.label, h, written, func(b []byte) (got header) {
			if !got.parse(b) {
				t.Errorf("%s is refused", c.label)
			}
			return got
		})
	}
}

package wiretest

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/recording"
)

// These tests play a later release of this version, which has added what it may without asking.

func embellish(object map[string]any) {
	for key, value := range object {
		if inner, ok := value.(map[string]any); ok && key != "cc_params" {
			embellish(inner)
		}
	}
	object["novelty"] = map[string]any{"any": []any{1, "shape", nil}}
}

// Both ends add keys to every object, and offer
// more than version 2 can use.
func TestLaterSetUp(t *testing.T) {
	more := map[string]any{"credits": 1 << 40, "record_size": 1 << 40, "chunk_size": 1 << 40, "backlog": 1 << 50}
	for _, s := range append(slices.Clip(setUps), setUp{name: "tcp", transport: "tcp"}) {
		t.Run(s.name, func(t *testing.T) {
			s.call(t, newRelay(t, s.transport, func(from, kind string, unit []byte) []byte {
				if kind != envelope {
					return unit
				}
				e := recording.Object(t, unit[4:])
				embellish(e)
				if limits, ok := e["limits"].(map[string]any); ok {
					limits["max_message"] = 1 << 40
				}
				if body, _ := e["body"].(map[string]any); body["qps"] != nil {
					maps.Copy(body, more)
					if from == client {
						body["mtu"] = 1 << 20 // the server's is the smaller already
					}
				}
				return enveloped(must(json.Marshal(e)))
			}))
		})
	}
}

// withFrame returns a recorded unary call in which change has had the one frame of an end.
func withFrame(t *testing.T, end string, change func(*event)) []recording.Entry {
	entries := recordingOf(t, "unary", scenarios["unary"])
	for i, entry := range entries {
		if entry.Label != end+" "+tcpRecord {
			continue
		}
		for _, e := range new(lanes).take(entry.Bytes) {
			change(&e)
			frame := le.AppendUint64(nil, uint64(e.kind)|uint64(e.flags)<<8|e.stream<<16)
			frame = le.AppendUint32(le.AppendUint32(frame, uint32(len(e.header))), uint32(e.value))
			entries[i].Bytes = append(le.AppendUint32(nil, recordLane), enveloped(slices.Concat(frame, e.body, e.header))...)
		}
	}
	return entries
}

func TestLaterFlagsAndTagsAreIgnored(t *testing.T) {
	add := func(e *event) {
		if len(e.header) == 0 {
			e.header = []byte{1} // which an empty one stands for
		}
		e.flags, e.header = e.flags|0xe0, slices.Concat(e.header, []byte("\xac\x02\x07novelty"))
	}
	_, conn := dialServer(t)
	play(t, conn, client, withFrame(t, client, add))
	playServer(t, withFrame(t, server, add), scenarios["unary"])
}

// Its payload has an unknown size, so a new kind of frame needs a new version.
func TestLaterFrameEndsTheConnection(t *testing.T) {
	entries := withFrame(t, client, func(e *event) { e.kind = 0xff })
	_, conn := dialServer(t)
	play(t, conn, client, entries[:len(entries)-1])
	wantHangUp(t, conn)
}

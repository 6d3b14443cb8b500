package wiretest

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
)

// These tests play a later version, which has added what it may without asking.

func embellish(object map[string]any) {
	for key, value := range object {
		if inner, ok := value.(map[string]any); ok && key != "cc_params" {
			embellish(inner)
		}
	}
	object["novelty"] = map[string]any{"any": []any{1, "shape", nil}}
}

// A later client offers its own version. Both ends add keys to every object, and offer
// more than version 1 can use.
func TestLaterSetUp(t *testing.T) {
	more := map[string]any{"credits": 1 << 40, "record_size": 1 << 40, "chunk_size": 1 << 40, "backlog": 1 << 50}
	for _, s := range append(slices.Clip(setUps), setUp{name: "tcp", transport: "tcp"}) {
		t.Run(s.name, func(t *testing.T) {
			s.call(t, newRelay(t, s.transport, func(from, kind string, unit []byte) []byte {
				if kind != envelope {
					return unit
				}
				e := Object(t, unit[4:])
				if embellish(e); e["version"] != nil {
					if e["limits"].(map[string]any)["max_message"] = 1 << 40; from == client {
						e["version"] = 7
					} else {
						want(t, e["version"], json.Number("1"))
					}
				}
				if body, _ := e["body"].(map[string]any); body["qps"] != nil {
					if maps.Copy(body, more); from == client {
						body["mtu"] = 1 << 20 // the server's is the smaller already
					}
				}
				return enveloped(must(json.Marshal(e)))
			}))
		})
	}
}

// withFrame returns a recorded unary call in which change has had the one frame of an end.
func withFrame(t *testing.T, end string, change func(*event)) []Entry {
	entries := recordingOf(t, "unary", scenarios["unary"])
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Label == end+" "+tcpRecord })
	e := new(lanes).take(entries[i].Bytes)[0]
	change(&e)
	frame := le.AppendUint64(le.AppendUint32(le.AppendUint16([]byte{e.kind, e.flags}, uint16(len(e.header))), uint32(e.value)), e.stream)
	for _, part := range [][]byte{e.header, e.body} {
		frame = slices.Concat(frame, part, make([]byte, pad(len(part))-len(part)))
	}
	entries[i].Bytes = append(le.AppendUint32(nil, eagerLane), enveloped(frame)...)
	return entries
}

func TestLaterFlagsAndTagsAreIgnored(t *testing.T) {
	add := func(e *event) {
		e.flags, e.header = e.flags|0xfc, slices.Concat(e.header, []byte("\xac\x02\x07novelty"))
	}
	_, conn := dialServer(t)
	play(t, conn, client, withFrame(t, client, add))
	playServer(t, withFrame(t, server, add), scenarios["unary"])
}

// Its payload has an unknown size, so a new kind of frame has to be agreed on in set-up.
func TestLaterFrameEndsTheConnection(t *testing.T) {
	entries := withFrame(t, client, func(e *event) { e.kind = kindEcho + 1 })
	_, conn := dialServer(t)
	play(t, conn, client, entries[:len(entries)-1])
	wantHangUp(t, conn)
}

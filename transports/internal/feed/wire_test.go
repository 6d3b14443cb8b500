package feed

import (
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func TestWireFeed(t *testing.T) {
	const stream, bitmap = "the stream", "\x06"
	p := recording.Open(t, "feed")
	follows := func(rest []byte, ok bool, want string) {
		if !ok || string(rest) != want {
			t.Errorf("%q follows a header in place of %q, or that is refused", rest, want)
		}
	}

	d, written := data{1, flow.Transmission{Prompt: true, Stamp: 2}}, make([]byte, dataSize)
	d.put(written)
	recording.Value(p, "data", d, slices.Concat(written, []byte(stream)), func(b []byte) data {
		got, rest, ok := parseData(b)
		follows(rest, ok, stream)
		return got
	})

	for i, label := range []string{"report of a gap", "report of congestion"} {
		r, written := report{marks: 1, token: 2, expected: 3, echo: 4, held: 5, gap: i == 0, notify: i == 1}, make([]byte, reportSize)
		r.put(written)
		recording.Value(p, label, r, slices.Concat(written, []byte(bitmap)), func(b []byte) report {
			got, rest, ok := parseReport(b)
			follows(rest, ok, bitmap)
			return got
		})
	}

	recording.Value(p, "SEND through a switch", stream, []byte(tag+stream), func(b []byte) (got string) {
		r := switchReceiver{take: func(b []byte) error {
			got += string(b)
			return nil
		}}
		r.receive(0, verbs.Datagram{Payload: b})
		return got
	})
}

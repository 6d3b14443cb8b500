package feed

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
)

// The two kinds of datagram of a multicast feed. See docs/wire-groups.md.
const (
	kindData   = 0x5a
	kindReport = 0x5b

	dataSize   = 12
	reportSize = 20

	flagPrompt = 1
	flagGap    = 4
	flagNotify = 8
)

var le = binary.LittleEndian

// A data header starts a piece of the stream, sent to the group.
type data struct {
	seq uint32
	flow.Transmission
}

func (d data) put(b []byte) {
	b[0], b[1], b[2], b[3] = kindData, flagIf(d.Prompt, flagPrompt), 0, 0
	le.PutUint32(b[4:], d.seq)
	le.PutUint32(b[8:], d.Stamp)
}

func parseData(b []byte) (d data, payload []byte, ok bool) {
	if len(b) <= dataSize || b[0] != kindData {
		return d, nil, false
	}
	return data{le.Uint32(b[4:]), flow.Transmission{Prompt: b[1]&flagPrompt != 0, Stamp: le.Uint32(b[8:])}}, b[dataSize:], true
}

// A report is what one receiver has, sent to the sender alone. A bitmap follows it
// if something is missing, which makes it a NAK.
type report struct {
	token, expected, echo uint32
	held                  time.Duration
	marks                 uint16
	gap, notify           bool
}

func (r *report) put(b []byte) {
	b[0], b[1] = kindReport, flagIf(r.gap, flagGap)|flagIf(r.notify, flagNotify)
	le.PutUint16(b[2:], r.marks)
	le.PutUint32(b[4:], r.token)
	le.PutUint32(b[8:], r.expected)
	le.PutUint32(b[12:], r.echo)
	le.PutUint32(b[16:], uint32(min(r.held, math.MaxUint32)))
}

func parseReport(b []byte) (r report, bitmap []byte, ok bool) {
	if len(b) < reportSize || len(b) > reportSize+flow.MaxSpan/8 || b[0] != kindReport {
		return r, nil, false
	}
	return report{
		token: le.Uint32(b[4:]), expected: le.Uint32(b[8:]), echo: le.Uint32(b[12:]), held: time.Duration(le.Uint32(b[16:])),
		marks: le.Uint16(b[2:]), gap: b[1]&flagGap != 0, notify: b[1]&flagNotify != 0,
	}, b[reportSize:], true
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

package ud

import (
	"encoding/binary"
	"math"
	"time"
)

// headerSize is a multiple of 8, as records must be, and small enough to survive
// trimming. docs/wire.md describes the header.
const headerSize = 40

type kind uint8

// The values are unlikely to start another protocol's datagram.
const (
	kindRecord  kind = 0x56 + iota // a record of the eager lane
	kindChunk                      // a piece of a chunk
	kindAck                        // only a header, and maybe a bitmap of packets that arrived
	kindTrim                       // the seq and stamp of a packet that arrived trimmed
	kindRequest                    // asks permission to send the packets before seq; held is the round trip
	kindGrant                      // gives it
)

type flags uint8

const (
	flagPrompt    flags = 1 << iota // acknowledge at once
	flagLast                        // this piece ends its chunk
	flagGap                         // a packet beyond the expected one arrived
	flagNotify                      // a congestion notification
	flagTelemetry                   // an acknowledgement's payload starts with the last packet's telemetry
)

type header struct {
	kind  kind
	flags flags
	// session and epoch are the receiver's. A session's number may be used again,
	// by this process or its successor; its epoch is not.
	session, epoch uint32

	seq, stamp uint32
	// number counts records or chunks, and piece the packets of a chunk.
	number, piece uint32

	// The acknowledgement of the other direction, as in flow.Ack.
	expected, echo uint32
	held           time.Duration
	marks          uint16
}

func (h *header) put(b []byte) {
	le := binary.LittleEndian
	b = b[:headerSize]
	b[0], b[1] = byte(h.kind), byte(h.flags)
	le.PutUint16(b[2:], h.marks)
	le.PutUint32(b[4:], h.session)
	le.PutUint32(b[8:], h.epoch)
	le.PutUint32(b[12:], h.seq)
	le.PutUint32(b[16:], h.stamp)
	le.PutUint32(b[20:], h.number)
	le.PutUint32(b[24:], h.piece)
	le.PutUint32(b[28:], h.expected)
	le.PutUint32(b[32:], h.echo)
	le.PutUint32(b[36:], uint32(min(h.held, math.MaxUint32)))
}

func (h *header) parse(b []byte) bool {
	if len(b) < headerSize {
		return false
	}
	le := binary.LittleEndian
	*h = header{
		kind: kind(b[0]), flags: flags(b[1]), marks: le.Uint16(b[2:]),
		session: le.Uint32(b[4:]), epoch: le.Uint32(b[8:]),
		seq: le.Uint32(b[12:]), stamp: le.Uint32(b[16:]), number: le.Uint32(b[20:]), piece: le.Uint32(b[24:]),
		expected: le.Uint32(b[28:]), echo: le.Uint32(b[32:]), held: time.Duration(le.Uint32(b[36:])),
	}
	return h.kind >= kindRecord && h.kind <= kindGrant
}

func flagIf(set bool, f flags) flags {
	if set {
		return f
	}
	return 0
}

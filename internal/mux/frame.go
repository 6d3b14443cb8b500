package mux

import (
	"encoding/binary"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Constants of the wire protocol, which docs/wire.md describes.
const (
	// FrameSize is the size of a frame's fixed part. Frames and their payloads
	// start on multiples of 8, so a FlatBuffer in a receive buffer is aligned.
	FrameSize = 16
	// EagerLimit is the largest body that goes without being announced. Up to
	// here, a copy at each end costs less than the round trip for a grant.
	EagerLimit = 32 << 10
	// MaxChunk is the size of the largest chunk.
	MaxChunk = 256 << 10
	// MaxGrants is the most chunks that may be granted and not yet sent.
	MaxGrants = 64

	// streamWindow is what a stream may have sent and not released before its
	// next message waits. That message may be of any size.
	streamWindow = 2 << 20
	// creditWindow is the same for all that a connection sends eagerly.
	creditWindow = 512 << 10
	// messageOverhead is added to a message's size in both windows. It stands for
	// the receiver's bookkeeping, so that empty messages are bounded too.
	messageOverhead = 512
	// probeSize makes a probe a batch of full packets at any MTU.
	probeSize = 12 << 10
)

type frameKind uint8

const (
	frameMessage  frameKind = iota + 1 // a header and a body follow
	frameAnnounce                      // a header follows; the body comes in chunks
	frameGrant                         // value chunks may be sent
	frameWindow                        // the stream's window grows by value
	frameCredit                        // the connection's credit grows by value
	frameReset
	frameDrain
	frameProbe // value bytes follow, to be answered with a frameEcho
	frameEcho
)

// A frame goes by pointer where it is hot: with five fields, each copy is in memory.
type frame struct {
	kind   frameKind
	flags  transports.Flags
	header uint16 // the size of the message's header
	value  uint32 // the size of its body, or as the kind says
	stream transports.StreamID
}

func (f *frame) put(b []byte) {
	binary.LittleEndian.PutUint64(b, uint64(f.kind)|uint64(f.flags)<<8|uint64(f.header)<<16|uint64(f.value)<<32)
	binary.LittleEndian.PutUint64(b[8:], uint64(f.stream))
}

func (f *frame) parse(b []byte) {
	word := binary.LittleEndian.Uint64(b)
	f.kind, f.flags, f.header, f.value = frameKind(word), transports.Flags(word>>8), uint16(word>>16), uint32(word>>32)
	f.stream = transports.StreamID(binary.LittleEndian.Uint64(b[8:]))
}

// payload is the number of bytes that follow the frame, padding included.
func (f *frame) payload() int {
	switch f.kind {
	case frameMessage, frameProbe, frameEcho:
		return align(int(f.header)) + align(int(f.value))
	case frameAnnounce:
		return align(int(f.header))
	}
	return 0
}

// credit is what a message or an announcement takes of the connection's credit.
func (f *frame) credit() int { return messageOverhead + f.payload() }

// window is what it takes of its stream's window.
func (f *frame) window() int { return messageOverhead + int(f.header) + int(f.value) }

func align(n int) int { return (n + 7) &^ 7 }

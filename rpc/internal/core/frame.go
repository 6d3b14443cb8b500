package core

import (
	"encoding/binary"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Constants of the wire protocol.
const (
	frameSize = 16
	// InlineLimit is the largest body that travels in records. Up to here, a copy at each end
	// costs less than a chunk.
	InlineLimit = 32 << 10
	// A message costs its size and this, which stands for the receiver's bookkeeping.
	messageCost, callCost = 128, 512
	// initialWindow is a stream's window until its receiver names another.
	initialWindow = 64 << 10
	// maxOffers bounds the calls that have been offered and not sent.
	maxOffers = 32
	// maxReason bounds the text of a frameClose.
	maxReason = 1 << 10
)

// MaxHeader is the size of the largest header that an end with these limits accepts. It leaves
// room for a method's name and what precedes a payload, and at a client for a status's details.
func MaxHeader(l transports.Limits, server bool) int {
	if server {
		return l.MaxMetadata + 64<<10
	}
	return l.MaxMetadata + 16<<20
}

// A streamID has 48 bits. Only a client opens streams, and it never uses a number twice.
type streamID uint64

type frameKind uint8

const (
	frameMessage frameKind = iota + 1 // a message, or the header of one whose body comes in chunks
	frameHeader                       // what a server says before a stream's first reply
	frameChunk                        // the next chunk has value bytes of the large message that stream counts
	frameOffer                        // the stream's next message costs value, and lacks credit
	frameGrant                        // the message that header counts in the stream may be sent
	frameWindow                       // value bytes have been read, and the window is now header
	frameCredit                       // value more bytes may be sent unasked
	frameRecall                       // credit beyond value is wanted back
	frameReturn                       // value bytes of credit will not be used
	frameReset
	frameDrain
	framePing
	framePong
	frameClose // the reason follows
	// In these, stream numbers an operation of the end that started it.
	frameRead   // a handle and ranges follow
	frameWrite  // the same, and then their bytes as a large message
	frameAsk    // a question for the peer's link follows
	frameAnswer // value is an outcome, and the answer to a question follows
	frameCancel
	frameRevoked // header and value are the low and the high half of a handle
	// These concern a call again.
	frameAskTime // the client wants to know of the stream's time at the server
	frameTime    // it has spent header<<32|value ns in the stage that flags has
	frameWait    // it is in that stage, and has been for so long
)

type frameFlags uint8

const (
	// flagOpen marks the first message of a stream, and the offers and credit for such.
	flagOpen frameFlags = 1 << iota
	// flagEnd marks the sender's last message. A server's ends the stream.
	flagEnd
	// flagGranted marks a message that takes no credit, since it was granted.
	flagGranted
	// flagScarce, on credit, says that streams have no window until they are given one.
	flagScarce
	// flagTimed, with flagOpen, has the server send the call's times before its last message.
	flagTimed
)

type frame struct {
	kind          frameKind
	flags         frameFlags
	header, value uint32
	stream        streamID
}

func (f *frame) put(b []byte) {
	binary.LittleEndian.PutUint64(b, uint64(f.kind)|uint64(f.flags)<<8|uint64(f.stream)<<16)
	binary.LittleEndian.PutUint64(b[8:], uint64(f.header)|uint64(f.value)<<32)
}

func (f *frame) parse(b []byte) {
	first, second := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])
	f.kind, f.flags, f.stream = frameKind(first), frameFlags(first>>8), streamID(first>>16)
	f.header, f.value = uint32(second), uint32(second>>32)
}

// payload is the number of bytes that follow the frame: a small body, and then the header.
func (f *frame) payload() int {
	switch {
	case f.kind == frameMessage && f.value <= InlineLimit:
		return int(f.value) + int(f.header)
	case f.kind == frameMessage || f.kind == frameHeader || f.kind >= frameClose && f.kind <= frameAnswer:
		return int(f.header)
	}
	return 0
}

func costOf(flags frameFlags, header, body int) int {
	if flags&flagOpen != 0 {
		return callCost + header + body
	}
	return messageCost + header + body
}

// A class picks one of a connection's two credits: that for the first messages of calls, or
// that for the other messages of streams.
func classOf(flags frameFlags) int { return int(flags & flagOpen) }

const ofStreams, ofCalls = 0, 1

func violation(format string, args ...any) error {
	return fmt.Errorf("the peer broke the protocol: "+format, args...)
}

package collective

import (
	"encoding/binary"
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

// A signature is what all ranks must agree on in one operation.
type signature struct {
	// number counts the schedules that a rank has started, from 1.
	number, length uint64
	root           uint32
	operation      schedule.Operation
	algorithm      Algorithm
	typ            reduce.Type
	op             reduce.Op
}

var operationNames = [...]string{"allreduce", "reduce-scatter", "allgather", "broadcast", "all-to-all", "barrier"}

// describe is not String, which would become a method of Comm.
func (s *signature) describe() string {
	name := operationNames[s.operation]
	switch s.operation {
	case schedule.Barrier:
		return name
	case schedule.AllReduce:
		return fmt.Sprintf("%s (%v of %d %v, by %v)", name, s.op, s.length, s.typ, s.algorithm)
	case schedule.ReduceScatter:
		return fmt.Sprintf("%s (%v of %d %v)", name, s.op, s.length, s.typ)
	case schedule.Broadcast:
		return fmt.Sprintf("%s (%d %v from rank %d)", name, s.length, s.typ, s.root)
	}
	return fmt.Sprintf("%s (%d %v)", name, s.length, s.typ)
}

// Each record is one frame. docs/wire-collectives.md has the format.
type frameKind uint8

const (
	// frameData has part of a message after its header, and frameChunk announces a chunk with one.
	frameData frameKind = iota + 1
	frameChunk
	// frameClaim has only its signature, and frameCredit only its count of what was consumed.
	frameClaim
	frameCredit
	// frameNote has part of a note.
	frameNote
)

const headerSize = 32

type header struct {
	signature
	kind frameKind
	// size is that of an announced chunk, or of what later frames have of a note.
	size uint32
	// consumed is the cost of all the data that the frame's sender has used up, modulo 2^32.
	consumed uint32
}

func (h *header) put(b []byte) {
	_ = b[headerSize-1]
	b[0], b[1], b[2], b[3] = byte(h.kind), byte(h.operation), byte(h.algorithm), byte(h.typ)|byte(h.op)<<4
	binary.LittleEndian.PutUint32(b[4:], h.root)
	binary.LittleEndian.PutUint64(b[8:], h.number)
	binary.LittleEndian.PutUint64(b[16:], h.length)
	binary.LittleEndian.PutUint32(b[24:], h.size)
	binary.LittleEndian.PutUint32(b[28:], h.consumed)
}

func (h *header) parse(b []byte) (ok bool) {
	if len(b) < headerSize {
		return false
	}
	h.kind, h.operation, h.algorithm = frameKind(b[0]), schedule.Operation(b[1]), Algorithm(b[2])
	h.typ, h.op, h.root = reduce.Type(b[3]&15), reduce.Op(b[3]>>4), binary.LittleEndian.Uint32(b[4:])
	h.number, h.length = binary.LittleEndian.Uint64(b[8:]), binary.LittleEndian.Uint64(b[16:])
	h.size, h.consumed = binary.LittleEndian.Uint32(b[24:]), binary.LittleEndian.Uint32(b[28:])
	return frameData <= h.kind && h.kind <= frameNote && h.operation <= schedule.Barrier
}

// A note is a rare message, sent as JSON.
type note struct {
	Challenge string `json:"challenge,omitempty"`
	Hello     *hello `json:"hello,omitempty"`
	// Proof accepts a hello.
	Proof   string  `json:"proof,omitempty"`
	Roster  *roster `json:"roster,omitempty"`
	Refusal string  `json:"refusal,omitempty"`
	// Later says that a refusal is from a job that has formed, and whose port a new one may get.
	Later bool `json:"later,omitempty"`

	Inquiry *inquiry `json:"inquiry,omitempty"`
	// Alive answers an inquiry.
	Alive bool `json:"alive,omitempty"`
	// After either of these the receiver closes the link, which tells the sender that all has arrived.
	Failure *failureNote `json:"failure,omitempty"`
	// Finished is the number of the last schedule of a rank that is closing.
	Finished *uint64 `json:"finished,omitempty"`
}

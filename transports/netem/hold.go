package netem

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	// maxHeld bounds the bytes that one direction of a wire holds back.
	maxHeld = 32 << 20
	// heldOverhead is charged for each entry, so that tiny ones are bounded too.
	heldOverhead = 512
)

// A holdQueue keeps copies of packets until they are due.
type holdQueue struct {
	entries ring.Queue[held] // by time, and then in order of coming
	size    int
}

type held struct {
	// From is the peer, in either direction.
	softroce.Datagrams
	path   uint8 // of a Batch
	buffer *mem.Buffer
	due    cc.Time
}

// add reports whether there was room.
func (q *holdQueue) add(due cc.Time, d softroce.Datagrams, path uint8) bool {
	if q.size+len(d.Data)+heldOverhead > maxHeld {
		return false
	}
	q.size += len(d.Data) + heldOverhead
	buffer := mem.Get(len(d.Data))
	d.Data = append(buffer.Bytes()[:0], d.Data...)
	i := q.entries.Len()
	for q.entries.Extend(); i > 0 && q.entries.At(i-1).due > due; i-- {
		*q.entries.At(i) = *q.entries.At(i - 1)
	}
	*q.entries.At(i) = held{d, path, buffer, due}
	return true
}

// take returns the next entry that is due. The caller releases its buffer.
func (q *holdQueue) take(now cc.Time) (held, bool) {
	if q.entries.Len() == 0 || q.deadline() > now {
		return held{}, false
	}
	h := q.entries.Pop()
	q.size -= len(h.Data) + heldOverhead
	return h, true
}

func (q *holdQueue) deadline() cc.Time {
	if q.entries.Len() == 0 {
		return cc.Never
	}
	return q.entries.At(0).due
}

func (q *holdQueue) discard() {
	for h, ok := q.take(cc.Never); ok; h, ok = q.take(cc.Never) {
		h.buffer.Release()
	}
}

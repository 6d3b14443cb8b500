package rc

import (
	"encoding/binary"
	"errors"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const maxCredits = 1 << 16

// eager is the state of the eager queue pair.
//
// A SEND needs a credit, which is a receive at the peer, and a slot in our own
// queue. The last of each is kept for a SEND that only returns credits, so two
// ends can never wait for each other.
type eager struct {
	eagerQP    verbs.QP
	inline     int
	recordSize int
	credits    int

	// Records are packed into ring from head on. inFlight has the start of each
	// that has not completed; the oldest is number recordsDone.
	ring        *mem.Buffer
	head        int
	inFlight    ring.Queue[int]
	recordsDone uint64

	// Receive buffers are posted or idle. owed counts those posted since the peer
	// was last told. spare replaces a buffer from which messages were lent.
	posted ring.Queue[*mem.Buffer]
	idle   []*mem.Buffer
	owed   int
	spare  *mem.Buffer
}

// prefixSink is where the prefixes of chunks land, unread: the end of the ring.
func (l *link) prefixSink() verbs.SGE {
	sge, _ := l.hub.Memory.SGE(l.ring.Bytes()[l.sizes.sendRing-prefixSize:], l.ring)
	return sge
}

func (l *link) postReceives() error {
	for _, b := range l.idle {
		sge, _ := l.hub.Memory.SGE(b.Bytes(), b)
		l.recvs = append(l.recvs, verbs.Recv{ID: eagerRecv.id(0), Into: sge})
		l.posted.Push(b)
	}
	l.owed += len(l.idle)
	l.idle = l.idle[:0]
	return l.postRecvs(l.eagerQP)
}

func (l *link) postRecords() error {
	for {
		room := min(l.credits, eagerDepth-l.inFlight.Len())
		var buf []byte
		if room > 1 && l.mux.Pending() {
			buf = l.ringSpace(l.recordSize)
		}
		n := prefixSize
		if buf != nil {
			n += l.mux.Pack(buf[prefixSize:])
		} else if room > 0 && l.owed >= l.sizes.credits/2 {
			buf = l.ringSpace(prefixSize)
		}
		if buf == nil {
			return l.postSends(l.eagerQP)
		}
		appendPrefix(buf[:0], l.owed)
		sge, _ := l.hub.Memory.SGE(buf[:n], l.ring)
		l.sges = append(l.sges, sge)
		l.sends = append(l.sends, verbs.Send{
			ID:     eagerSend.id(l.recordsDone + uint64(l.inFlight.Len())),
			Gather: l.sges[len(l.sges)-1:], Inline: n <= l.inline,
		})
		l.inFlight.Push(l.head)
		l.head += n
		l.credits, l.owed = l.credits-1, 0
	}
}

// ringSpace returns n free bytes of the ring, which start at head, or nil.
func (l *link) ringSpace(n int) []byte {
	ring := l.ring.Bytes()[:l.sizes.sendRing-prefixSize]
	switch {
	case l.inFlight.Len() == 0:
		l.head = 0
	case l.head > *l.inFlight.At(0) && len(ring)-l.head >= n:
	case l.head > *l.inFlight.At(0) && *l.inFlight.At(0) >= n:
		l.head = 0
	case l.head > *l.inFlight.At(0) || *l.inFlight.At(0)-l.head < n:
		return nil
	}
	return ring[l.head : l.head+n]
}

// recordsSent takes the completion of a record, which stands for those before it.
func (l *link) recordsSent(serial uint64) {
	for ; l.recordsDone <= serial; l.recordsDone++ {
		l.inFlight.Pop()
	}
	if l.owed >= l.sizes.credits/2 || l.mux.Pending() {
		l.Wake()
	}
}

func (l *link) recordArrived(n int) (err error) {
	b := l.posted.Pop()
	if l.cause == nil {
		err = l.takeRecord(b, b.Bytes()[:n])
	}
	if b.Shared() {
		b.Release()
		b, l.spare = l.spare, nil
	}
	l.idle = append(l.idle, b)
	if l.owed+len(l.idle) >= l.sizes.credits/2 {
		l.Wake()
	}
	return err
}

func (l *link) takeRecord(b *mem.Buffer, data []byte) error {
	if len(data) < prefixSize || binary.LittleEndian.Uint32(data) != prefixMagic {
		return errors.New("the peer broke the protocol: a message on the eager queue pair has no prefix")
	}
	if returned := binary.LittleEndian.Uint32(data[4:]); returned > 0 {
		if l.credits <= 1 {
			l.Wake()
		}
		l.credits = min(l.credits+int(min(returned, maxCredits)), maxCredits)
	}
	// When the pool is low, borrowed messages are copied out instead of lent.
	if l.spare == nil {
		if l.spare = l.hub.Memory.Spare(l.sizes.record); l.spare == nil {
			b = nil
		}
	}
	return l.mux.Receive(data[prefixSize:], b)
}

func (l *link) closeEager() {
	for l.posted.Len() > 0 {
		l.posted.Pop().Release()
	}
	for _, b := range l.idle {
		b.Release()
	}
	l.spare.Release()
	l.idle, l.spare = nil, nil
}

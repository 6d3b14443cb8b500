package rc

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// records is the state of the queue pair that carries them.
//
// A SEND to hardware needs a credit, which is a receive there, and a slot in our own
// queue. The last of each is kept for a SEND that only returns credits, so two ends can
// never wait for each other. A soft device posts receives as messages arrive.
type records struct {
	recordQP   verbs.QP
	inline     int
	recordSize int
	credits    credits

	// inFlight has the SENDs that have not completed, of unacked bytes. The oldest is
	// number recordsDone.
	inFlight    ring.Queue[sentRecord]
	unacked     int
	recordsDone uint64
	// On hardware, records are copied into ring from head on.
	ring *mem.Buffer
	head int

	// On hardware, receive buffers are posted or idle, and owed counts the receives of each
	// queue pair that were posted since the peer was last told.
	posted ring.Queue[*mem.Buffer]
	idle   []*mem.Buffer
	owed   credits
}

// A sentRecord lies in buffer on a soft device, and in the ring from start on hardware.
type sentRecord struct {
	buffer      *mem.Buffer
	start, size int
}

func (l *link) postReceives() error {
	for _, b := range l.idle {
		l.addReceive(b)
	}
	l.owed.records += len(l.idle)
	l.idle = l.idle[:0]
	return l.postRecvs(l.recordQP)
}

func (l *link) addReceive(b *mem.Buffer) {
	sge, _ := l.adapter.Memory.SGE(b.Bytes(), b)
	l.recvs = append(l.recvs, verbs.Recv{ID: recordRecv.id(0), Into: sge})
	l.posted.Push(b)
}

// supplyReceives is a soft device's way to get receives.
func (l *link) supplyReceives(_ cc.Time, missing int) {
	for range missing {
		l.addReceive(mem.Get(l.sizes.record))
	}
	l.check(l.postRecvs(l.recordQP))
}

// room is how many more SENDs may be posted. Beyond a few, they must be mostly full: a
// small record holds a whole buffer.
func (l *link) room() int {
	depth := fewRecords
	if l.soft != nil {
		depth = min(max(depth, 2*l.unacked/l.recordSize), softRecordDepth)
	}
	if l.peerIsSoft {
		return depth - l.inFlight.Len()
	}
	return min(l.credits.records, depth-l.inFlight.Len())
}

func (l *link) postRecords() error {
	for {
		room := l.room()
		switch {
		case room > 1 && l.end.Pending()&transports.Records != 0 && l.findSpace(l.recordSize):
			l.addRecord(l.end.NextRecord())
		case (room > 0 && l.owesRecords() || room > 1 && l.owed.chunks > 0) && l.findSpace(prefixSize):
			l.addRecord(nil)
		default:
			return l.postSends(l.recordQP)
		}
	}
}

func (l *link) owesRecords() bool { return l.soft == nil && l.owed.records >= l.sizes.credits/2 }

// addRecord prepares a SEND of a record, or of none.
func (l *link) addRecord(record *mem.Buffer) {
	first, sent := len(l.sges), sentRecord{start: l.head}
	if record != nil {
		sent.size = len(record.Bytes())
	}
	if l.soft != nil {
		sent.buffer, l.sges = record, append(l.sges, verbs.SGE{Data: plainPrefix})
		if record != nil {
			l.sges = append(l.sges, verbs.SGE{Data: record.Bytes()})
		}
	} else {
		data := appendPrefix(l.ring.Bytes()[l.head:l.head], l.owed)
		if record != nil {
			data = append(data, record.Bytes()...)
			record.Release()
		}
		sge, _ := l.adapter.Memory.SGE(data, l.ring)
		l.sges, l.head = append(l.sges, sge), l.head+len(data)
	}
	l.sends = append(l.sends, verbs.Send{
		ID: recordSend.id(l.recordsDone + uint64(l.inFlight.Len())), Gather: l.sges[first:], Inline: prefixSize+sent.size <= l.inline,
	})
	l.inFlight.Push(sent)
	l.unacked += sent.size
	l.credits.records--
	l.owed = credits{}
}

// findSpace reports whether the ring has n free bytes, and makes them start at head.
func (l *link) findSpace(n int) bool {
	if l.soft != nil || l.inFlight.Len() == 0 {
		l.head = 0
		return true
	}
	switch tail := l.inFlight.At(0).start; {
	case l.head <= tail:
		return tail-l.head >= n
	case l.sizes.sendRing-prefixSize-l.head >= n:
		return true
	case tail >= n:
		l.head = 0
		return true
	}
	return false
}

// recordsSent takes the completion of a record, which stands for those before it.
func (l *link) recordsSent(serial uint64) {
	for ; l.recordsDone <= serial; l.recordsDone++ {
		sent := l.inFlight.Pop()
		l.unacked -= sent.size
		sent.buffer.Release()
	}
	if l.owesRecords() || l.owed.chunks > 0 || l.end.Pending()&transports.Records != 0 {
		l.Wake()
	}
}

func (l *link) recordArrived(n int) (err error) {
	b := l.posted.Pop()
	if l.cause == nil {
		err = l.takeRecord(b.Bytes()[:n])
	}
	if l.soft != nil {
		b.Release()
		return err
	}
	l.idle = append(l.idle, b)
	if l.owed.records+len(l.idle) >= l.sizes.credits/2 {
		l.Wake()
	}
	return err
}

func (l *link) takeRecord(data []byte) error {
	returned, ok := parsePrefix(data)
	if !ok {
		return errors.New("the peer broke the protocol: a record has no prefix")
	}
	if returned != (credits{}) {
		l.credits.records = min(l.credits.records+returned.records, maxCredits)
		l.credits.chunks = min(l.credits.chunks+returned.chunks, maxCredits)
		l.Wake()
	}
	if len(data) == prefixSize {
		return nil
	}
	return l.end.Receive(data[prefixSize:])
}

func (l *link) closeRecords() {
	for l.inFlight.Len() > 0 {
		l.inFlight.Pop().buffer.Release()
	}
	for l.posted.Len() > 0 {
		l.posted.Pop().Release()
	}
	for _, b := range l.idle {
		b.Release()
	}
	l.idle = nil
}

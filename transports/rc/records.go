package rc

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// records is the state of the queue pair that carries them.
//
// A SEND to hardware needs a credit, which is a receive there, and a slot in our own
// queue. The last of each is kept for a SEND that only returns credits, so two ends can
// never wait for each other. A soft device posts receives as messages arrive.
type records struct {
	recordQP                                      *rdma.QP
	inline, recordSize, recordDepth, recordWindow int
	credits                                       credits

	// unsent is a record that waits for registered memory.
	unsent *mem.Buffer
	// inFlight has the SENDs that have not completed, of unacked bytes. The oldest is
	// number recordsDone.
	inFlight    ring.Queue[sentRecord]
	unacked     int
	recordsDone uint64
	// unsignalled counts the SENDs since the last that asked for a completion, at signalledAt.
	unsignalled int
	signalledAt cc.Time

	// A soft device receives into posted, and hardware into receives. used counts those that
	// have yet to become credits, and owed the credits of which the peer has not been told.
	posted   ring.Queue[*mem.Buffer]
	receives *receives
	used     int
	owed     credits
	// recordsIn counts the SENDs that have arrived.
	recordsIn uint64
}

// A sentRecord lies in buffer, unless it is inline or empty.
type sentRecord struct {
	buffer *mem.Buffer
	size   int
	// returned are the credits in its prefix.
	returned credits
}

// supplyReceives is a soft device's way to get receives.
func (l *link) supplyReceives(_ cc.Time, missing int) {
	for range missing {
		b := mem.Get(l.sizes.record)
		l.shared.recvs = append(l.shared.recvs, verbs.Recv{ID: recordRecv.id(0), Into: verbs.SGE{Data: b.Bytes()}})
		l.posted.Push(b)
	}
	l.check(l.postRecvs(l.recordQP))
}

func (l *link) earnCredits() error {
	if l.used < l.sizes.credits/4 {
		return nil
	}
	l.owed.records, l.used = l.owed.records+l.used, 0
	return l.refusal(l.receives.post())
}

// room is how many more SENDs may be posted. On a soft device, beyond a few, they must be
// mostly full: a small record holds a whole buffer.
func (l *link) room() int {
	depth := l.recordDepth
	if l.soft != nil {
		depth = min(max(fewRecords, 2*l.unacked/l.recordSize), depth)
	}
	if l.peerIsSoft {
		return depth - l.inFlight.Len()
	}
	return min(l.credits.records, depth-l.inFlight.Len())
}

func (l *link) hasRecord() bool { return l.unsent != nil || l.end.Pending()&transports.Records != 0 }

func (l *link) owesRecords() bool { return l.soft == nil && l.owed.records >= l.sizes.credits/2 }
func (l *link) owesChunks() bool  { return l.owed.chunks > 0 || l.owed.probe }

func (l *link) mayReturnCredits() bool {
	return l.owesRecords() && l.room() > 0 || l.owesChunks() && l.room() > 1
}

// postRecords asks for a completion only now and then between NICs, since each costs both
// the bus and the poller. One stands for all the SENDs before it.
func (l *link) postRecords(now cc.Time) error {
	starved := false
	for !starved {
		var record *mem.Buffer
		if l.hasRecord() && l.room() > 1 && l.unacked < l.recordWindow {
			if l.unsent == nil {
				l.unsent = l.end.NextRecord()
			}
			record = l.unsent
		} else if !l.mayReturnCredits() {
			break
		}
		starved = !l.addRecord(record)
	}
	probe := l.soft == nil && l.unacked > 0 && now >= l.probeAt()
	if probe || l.unsignalled > 0 && (l.soft != nil || l.peerIsSoft || starved || l.room() <= 1 || l.unsignalled > l.recordDepth/2) {
		l.signal(now)
	}
	return l.postSends(l.recordQP)
}

func (l *link) signal(now cc.Time) {
	s := l.shared
	if len(s.sends) == 0 {
		if l.room() <= 1 {
			return // the SEND that took the room was signalled
		}
		l.addSend(nil, false, sentRecord{})
	}
	s.sends[len(s.sends)-1].Signaled = true
	l.unsignalled, l.signalledAt = 0, now
}

// addRecord prepares a SEND of a record, or of none, unless there is no memory for it.
func (l *link) addRecord(record *mem.Buffer) bool {
	var data []byte
	if record != nil {
		data = record.Bytes()
	}
	s := l.shared
	first, sent := len(s.sges), sentRecord{size: prefixSize + len(data), returned: l.owed}
	inline := sent.size <= l.inline
	switch {
	case l.soft != nil: // which owes no credits
		s.sges, sent.buffer = append(s.sges, verbs.SGE{Data: plainPrefix}, verbs.SGE{Data: data}), record
	case inline:
		s.inlined = append(appendPrefix(s.inlined, l.owed), data...)
		s.sges = append(s.sges, verbs.SGE{Data: s.inlined[len(s.inlined)-sent.size:]})
	default:
		sent.buffer = l.take(forRecords, sent.size, true)
		if sent.buffer == nil {
			return false
		}
		sge, _ := l.adapter.Memory.SGE(append(appendPrefix(sent.buffer.Bytes()[:0], l.owed), data...), sent.buffer)
		s.sges = append(s.sges, sge)
		if sent.buffer == s.lastResort[forRecords] {
			l.unsignalled = l.recordDepth // others may be waiting for it
		}
	}
	if record != nil {
		l.unsent = nil
	}
	if l.soft == nil {
		record.Release()
	}
	l.addSend(s.sges[first:], inline, sent)
	l.owed = credits{}
	return true
}

func (l *link) addSend(gather []verbs.SGE, inline bool, sent sentRecord) {
	id := recordSend.id(l.recordsDone + uint64(l.inFlight.Len()))
	l.shared.sends = append(l.shared.sends, verbs.Send{ID: id, Gather: gather, Inline: inline})
	l.inFlight.Push(sent)
	l.unacked += sent.size
	l.unsignalled++
	l.credits.records--
}

// recordsSent takes the completion of a record, which stands for those before it.
func (l *link) recordsSent(serial uint64) {
	for ; l.recordsDone <= serial; l.recordsDone++ {
		l.popRecord()
	}
	l.quietSince[forRecords] = 0
	if l.owesRecords() || l.owesChunks() || l.hasRecord() {
		l.Wake()
	}
}

func (l *link) popRecord() {
	sent := l.inFlight.Pop()
	l.unacked -= sent.size
	if l.soft != nil {
		sent.buffer.Release()
	} else {
		l.give(forRecords, sent.buffer)
	}
}

func (l *link) recordArrived(slot uint64, n int) error {
	l.recordsIn++
	if l.soft != nil {
		b := l.posted.Pop()
		defer b.Release()
		return l.takeRecord(b, n)
	}
	err := l.takeRecord(l.receives.buffers[slot], n)
	l.used++
	if l.owed.records+l.used >= l.sizes.credits/2 {
		l.Wake()
	}
	if l.ownsReceives() && (l.cause != nil || l.resumption != nil && l.resumption.restarting) {
		return err
	}
	return errors.Join(err, l.refusal(l.receives.reuse(slot)))
}

func (l *link) takeRecord(b *mem.Buffer, n int) error {
	if l.cause != nil || n == 0 {
		return nil
	}
	data := b.Bytes()[:n]
	returned, ok := parsePrefix(data)
	if !ok {
		return errors.New("the peer broke the protocol: a record has no prefix")
	}
	if returned.probe {
		l.probeDue, l.probeAfter = true, l.credits.chunks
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
		l.popRecord()
	}
	for l.posted.Len() > 0 {
		l.posted.Pop().Release()
	}
	l.unsent.Release()
	l.releaseReceives()
}

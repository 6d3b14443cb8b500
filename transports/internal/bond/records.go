package bond

import (
	"encoding/binary"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// Each record of a member starts with its kind, the bits of the members that are gone, the
// number of a data record, and how many data records and chunks its sender has received.
const (
	headerSize = 32
	// maxUnacked bounds the data records that are kept, and after ackEvery the receiver says so.
	maxUnacked, ackEvery = 256, 32
)

const (
	kindData    = iota + 1 // one of the endpoint's records follows
	kindChunks             // the numbers of this member's next chunks follow
	kindPing               // it is answered on the same member
	kindNothing            // it has only its header
)

var le = binary.LittleEndian

type records struct {
	// The oldest of unacked is number recordsAcked. The first member sends nextRecord next.
	unacked                  ring.Queue[*mem.Buffer]
	recordsAcked, nextRecord uint64
	// The peer has been told of recordsTold of the recordsIn.
	recordsIn, recordsTold uint64
}

func (m *member) hasData() bool {
	b := m.bond
	return b.members[0] == m && (b.nextRecord < b.recordsAcked+uint64(b.unacked.Len()) ||
		b.unacked.Len() < maxUnacked && b.pending()&transports.Records != 0)
}

// NextRecord implements [transports.Endpoint].
func (m *member) NextRecord() *mem.Buffer {
	b := m.bond
	switch {
	case m.failed():
	case m.owesPing:
		m.owesPing = false
		return m.newRecord(kindPing, 0)
	case m.hasData():
		if b.nextRecord == b.recordsAcked+uint64(b.unacked.Len()) {
			b.unacked.Push(b.end.NextRecord())
			b.assign() // it may have announced chunks
		}
		data := (*b.unacked.At(int(b.nextRecord - b.recordsAcked))).Bytes()
		record := m.newRecord(kindData, len(data))
		copy(record.Bytes()[headerSize:], data)
		b.nextRecord++
		return record
	case m.announced < m.assigned.Len():
		record := m.newRecord(kindChunks, 8*(m.assigned.Len()-m.announced))
		for rest := record.Bytes()[headerSize:]; len(rest) > 0; rest = rest[8:] {
			le.PutUint64(rest, *m.assigned.At(m.announced))
			m.announced++
		}
		return record
	case m.owesAnswer:
		return m.newRecord(kindNothing, 0)
	}
	return nil
}

func (m *member) newRecord(kind uint64, size int) *mem.Buffer {
	b, record := m.bond, mem.Get(headerSize+size)
	for i, n := range [...]uint64{kind | uint64(b.gone)<<8, b.nextRecord, b.recordsIn, b.landed} {
		le.PutUint64(record.Bytes()[8*i:], n)
	}
	m.owesAnswer, b.recordsTold = false, b.recordsIn
	return record
}

// Receive implements [transports.Endpoint].
func (m *member) Receive(record []byte) error {
	if !m.failed() {
		m.bond.check(m.receive(record))
		m.handOver()
	}
	return nil
}

func (m *member) receive(record []byte) error {
	if len(record) < headerSize {
		return violation("a record is shorter than its header")
	}
	b, kind, gone, body := m.bond, record[0], record[1], record[headerSize:]
	number, acked, landed := le.Uint64(record[8:]), le.Uint64(record[16:]), le.Uint64(record[24:])
	if acked > b.recordsAcked+uint64(b.unacked.Len()) || landed > b.released+uint64(b.out.Len()) {
		return violation("it acknowledged what was not sent")
	}
	m.heard, m.pinged, m.missed = true, false, 0
	for _, other := range b.members {
		if gone&^b.gone&(1<<other.number) != 0 {
			other.fail(errGone)
		}
	}
	if acked > b.recordsAcked && b.unacked.Len() == maxUnacked {
		b.Wake()
	}
	b.releaseRecords(acked)
	b.peerLanded = max(b.peerLanded, landed)
	b.releaseChunks()

	switch {
	case kind == kindPing:
		m.answer()
	case kind == kindChunks:
		return m.expect(body)
	case kind == kindNothing, kind == kindData && number < b.recordsIn:
	case kind != kindData || number > b.recordsIn:
		return violation("a record is of no kind, or out of order")
	default:
		b.recordsIn++
		if b.recordsIn-b.recordsTold >= ackEvery {
			m.answer()
		}
		return b.deliver(body)
	}
	return nil
}

func (m *member) answer() {
	m.owesAnswer = true
	m.port.Wake()
}

func (b *Bond) releaseRecords(acked uint64) {
	for ; b.recordsAcked < acked; b.recordsAcked++ {
		b.unacked.Pop().Release()
	}
	b.nextRecord = max(b.nextRecord, b.recordsAcked)
}

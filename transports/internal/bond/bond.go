// Package bond makes one link of several, each on its own devices. Chunks are striped over them,
// records take the first that lives, and what a member loses as it fails is sent again on the rest.
//
// All the members share one driver, under whose lock everything here runs.
package bond

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// MaxMembers is as many as a byte has bits for.
	MaxMembers = 8
	// While there is traffic, each member is pinged every pingEvery. One that has been silent for
	// maxMissed of another's answers has failed. If none answers, it is the peer that is slow.
	pingEvery, maxMissed = 250 * time.Millisecond, 6
	// maxEarly bounds the records that a peer may send before this end has started.
	maxEarly = 16
)

var (
	errSilent = fmt.Errorf("%w: the connection's other devices answer, and this one does not", transports.ErrDeadPath)
	errGone   = fmt.Errorf("%w: the peer has given this device up", transports.ErrDeadPath)
)

func violation(what string) error { return errors.New("the peer broke the protocol: " + what) }

// A Bond is a [driver.Port].
type Bond struct {
	timers *wheel.Wheel
	timer  wheel.Timer
	end    transports.Endpoint
	closed func(cause error)
	// members are those that have not closed, in the order that they joined. gone has a bit for
	// the number of each that has failed, and joined of each that there has been.
	members      []*member
	joined, gone uint8
	cause        error
	// recordSize and chunkSize are those of the first member, and counts those of closed ones.
	recordSize, chunkSize int
	counts                transports.Stats
	early                 [][]byte

	// active says that there has been traffic since the last pings, which are next due at pingAt.
	active bool
	pingAt cc.Time

	records
	chunksOut
	chunksIn
}

// A member is the endpoint of one of the links.
type member struct {
	bond   *Bond
	port   driver.Port
	number int
	near   func(*arenas.Arena) bool
	// pinged says that a ping is due or unanswered, and heard that anything has come since the last.
	owesPing, owesAnswer, pinged, heard bool
	missed                              int
	memberOut
	memberIn
}

// New returns a bond without members. It calls closed when the last has closed.
func New(timers *wheel.Wheel, closed func(cause error)) *Bond {
	b := &Bond{timers: timers, closed: closed}
	b.timer.Task = b
	return b
}

// Join adds a link, and returns the endpoint that it must be started with. Its number is the same
// at both ends, and near says whether its device is on the NUMA node of an arena.
func (b *Bond) Join(number int, port driver.Port, near func(*arenas.Arena) bool) (transports.Endpoint, error) {
	record, chunk := port.Sizes()
	switch {
	case b.joined == 0:
		b.recordSize, b.chunkSize = record, chunk
	case b.cause != nil:
		return nil, b.cause
	case b.joined&(1<<number) != 0:
		return nil, violation("it gave two devices one number")
	case record < b.recordSize || chunk < b.chunkSize:
		return nil, errors.New("this device takes smaller messages than the connection's first; name it first, or raise the memlock limit")
	}
	m := &member{bond: b, port: port, number: number, near: near}
	b.members, b.joined = append(b.members, m), b.joined|1<<number
	return m, nil
}

// Sizes implements [driver.Port].
func (b *Bond) Sizes() (record, chunk int) { return b.recordSize - headerSize, b.chunkSize }

// Alloc implements [driver.Port]. No device's own pool would suit the others.
func (*Bond) Alloc(n int) *mem.Buffer { return mem.Get(n) }

// Attach implements [driver.Port].
func (b *Bond) Attach(e transports.Endpoint) {
	b.end = e
	for _, record := range b.early {
		if b.cause == nil {
			b.check(e.Receive(record))
		}
	}
	b.early = nil
}

func (b *Bond) deliver(record []byte) error {
	if b.end != nil {
		return b.end.Receive(record)
	}
	if len(b.early) == maxEarly {
		return violation("it sent too much during set-up")
	}
	b.early = append(b.early, bytes.Clone(record))
	return nil
}

func (b *Bond) pending() transports.Pending {
	if b.end == nil || b.cause != nil {
		return 0
	}
	return b.end.Pending()
}

// Wake implements [driver.Port].
func (b *Bond) Wake() {
	b.active = true
	b.timers.Wake(&b.timer, wheel.Now)
}

// Flush deals out chunks, and watches the members.
func (b *Bond) Flush(now cc.Time) cc.Time {
	if b.cause != nil {
		return cc.Never
	}
	b.assign()
	if b.pingAt != 0 && now >= b.pingAt {
		b.ping()
		b.pingAt = 0
	}
	for _, m := range b.members {
		if m.Pending() != 0 {
			m.port.Wake()
		}
	}
	if b.pingAt == 0 && (b.active || slices.ContainsFunc(b.members, func(m *member) bool { return m.pinged })) {
		b.pingAt = now.Add(pingEvery)
	}
	if b.pingAt == 0 {
		return cc.Never
	}
	return b.pingAt
}

func (b *Bond) ping() {
	anyHeard := slices.ContainsFunc(b.members, func(m *member) bool { return m.heard })
	doubt := slices.ContainsFunc(b.members, func(m *member) bool { return m.pinged })
	for _, m := range b.members {
		if m.pinged && anyHeard {
			m.missed++
		}
		switch {
		case m.missed >= maxMissed:
			m.fail(errSilent)
		case !m.pinged && (b.active || doubt):
			m.owesPing, m.pinged = true, true
		}
		m.heard = false
	}
	b.active = false
}

func (m *member) failed() bool { return m.bond.gone&(1<<m.number) != 0 }

// fail ends a member, which calls its Closed later.
func (m *member) fail(cause error) {
	m.bond.gone |= 1 << m.number
	m.port.Fail(cause)
}

// check ends the bond for an error that is no fault of one member's.
func (b *Bond) check(err error) {
	if err != nil {
		b.Fail(err)
	}
}

// Fail implements [driver.Port].
func (b *Bond) Fail(cause error) {
	if b.cause != nil {
		return
	}
	b.cause = cause
	for _, m := range b.members {
		m.fail(cause)
	}
	if len(b.members) == 0 {
		b.finish()
	}
}

// Closed implements [transports.Endpoint].
func (m *member) Closed(cause error) {
	b := m.bond
	b.gone |= 1 << m.number
	addCounts(&b.counts, m.port.Stats())
	if b.members[0] == m {
		b.nextRecord = b.recordsAcked
	}
	b.members = slices.DeleteFunc(b.members, func(other *member) bool { return other == m })
	b.withdrawChunks(m)
	b.withdrawLandings(m)
	if len(b.members) > 0 {
		b.members[0].owesAnswer = true // which tells the peer
		b.Wake()
		return
	}
	if b.cause == nil {
		b.cause = cause
	}
	b.finish()
}

func (b *Bond) finish() {
	b.releaseRecords(b.recordsAcked + uint64(b.unacked.Len()))
	b.chunksOut, b.chunksIn = chunksOut{}, chunksIn{}
	b.closed(b.cause)
}

// Stats implements [driver.Port]. It sums the counts, and the rest is that of the first member.
func (b *Bond) Stats() (stats transports.Stats) {
	for i, m := range b.members {
		if i == 0 {
			stats = m.port.Stats()
		} else {
			addCounts(&stats, m.port.Stats())
		}
	}
	addCounts(&stats, b.counts)
	stats.Devices = len(b.members)
	return stats
}

func addCounts(sum *transports.Stats, more transports.Stats) {
	AddCounts(&sum.Stats, more.Stats)
	sum.Progress += more.Progress
}

// AddCounts adds the counts of a flow to those of others.
func AddCounts(sum *cc.Stats, more cc.Stats) {
	sum.Packets += more.Packets
	sum.Retransmissions += more.Retransmissions
	sum.Timeouts += more.Timeouts
	sum.Marks += more.Marks
	sum.Trims += more.Trims
}

// Pending implements [transports.Endpoint].
func (m *member) Pending() (p transports.Pending) {
	if m.failed() {
		return 0
	}
	if m.owesPing || m.owesAnswer || m.announced < m.assigned.Len() || m.hasData() {
		p |= transports.Records
	}
	if m.announced > m.taken {
		p |= transports.Chunks
	}
	if m.hasLanding() {
		p |= transports.Landings
	}
	return p
}

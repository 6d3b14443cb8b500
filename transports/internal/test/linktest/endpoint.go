// Package linktest is a [transports.Endpoint] for the tests of links, in real or virtual time.
// It imports no transport, so that a transport's own tests can use it.
package linktest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// The first byte of a record says whether it has data, or the size of the next chunk.
const (
	kindData = iota
	kindAnnouncement
)

// ErrProtocol is what an Endpoint makes of a record or a chunk that no Endpoint would send.
var ErrProtocol = errors.New("the peer broke the protocol")

// Data returns the record that carries b.
func Data(b []byte) []byte { return append([]byte{kindData}, b...) }

// Announcement returns the record that announces a chunk.
func Announcement(size int) []byte {
	return binary.LittleEndian.AppendUint32([]byte{kindAnnouncement}, uint32(size))
}

// A Link is what an Endpoint needs of one.
type Link interface {
	Wake()
	Sizes() (record, chunk int)
}

// A Receiver is told, within the link's calls, what an Endpoint hears. It may keep no argument.
type Receiver interface {
	// Record's error goes to the link.
	Record(data []byte) error
	Chunk(data []byte)
	ChunkSent()
	Closed(cause error)
}

// An Endpoint treats its link as package rpc does: a record announces each chunk, which the
// link may take only after that record. It fails the test if the link breaks its contract.
type Endpoint struct {
	t        testing.TB
	link     Link
	receiver Receiver
	pending  atomic.Uint32
	closed   atomic.Bool

	mu sync.Mutex
	// records and chunks are yet to be taken. taken counts the records that were, and inLink
	// the chunks that the link still has.
	records       [][]byte
	chunks        []chunk
	taken, inLink int

	// Of landings, the first announced have a size, the first placed have memory, and the
	// first landed have their chunks.
	landings                  []landing
	announced, placed, landed int
	ahead                     int
	alloc                     func(size int) ([]byte, *mem.Buffer)
}

type chunk struct {
	pieces [][]byte
	// after is how many records go first.
	after int
}

type landing struct {
	size, filled int
	into         []byte
	owner        *mem.Buffer
}

// New returns an endpoint for link, which lets two chunks overtake their records.
func New(t testing.TB, link Link, r Receiver) *Endpoint {
	return &Endpoint{t: t, link: link, receiver: r, ahead: 2, alloc: func(size int) ([]byte, *mem.Buffer) { return make([]byte, size), nil }}
}

// SetAhead sets how many chunks get a landing before their announcements.
func (e *Endpoint) SetAhead(n int) { e.change(func() { e.ahead = n }) }

// SetLandings has alloc make the later landings. Their owners are released after use.
func (e *Endpoint) SetLandings(alloc func(size int) ([]byte, *mem.Buffer)) {
	e.change(func() { e.alloc = alloc })
}

// Sizes are the most data that a record and a chunk hold.
func (e *Endpoint) Sizes() (record, chunk int) {
	record, chunk = e.link.Sizes()
	return record - 1, chunk
}

// SendRecord queues a record.
func (e *Endpoint) SendRecord(data []byte) {
	e.change(func() { e.records = append(e.records, Data(data)) })
}

// Announce queues the announcement of a chunk of at most this size.
func (e *Endpoint) Announce(size int) {
	e.change(func() { e.records = append(e.records, Announcement(size)) })
}

// SendUnannounced queues a chunk, to follow the records that are queued.
func (e *Endpoint) SendUnannounced(pieces ...[]byte) {
	e.change(func() { e.chunks = append(e.chunks, chunk{pieces, e.taken + len(e.records)}) })
}

// SendChunk queues a chunk and its announcement.
func (e *Endpoint) SendChunk(pieces ...[]byte) {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	e.Announce(max(size, 1))
	e.SendUnannounced(pieces...)
}

// Cut divides a body of several pieces into parts of at most size bytes, without a copy.
func Cut(body [][]byte, size int) (parts [][][]byte) {
	room := 0
	for _, piece := range body {
		for len(piece) > 0 {
			if room == 0 {
				parts, room = append(parts, nil), size
			}
			n, last := min(room, len(piece)), len(parts)-1
			parts[last], piece, room = append(parts[last], piece[:n]), piece[n:], room-n
		}
	}
	return parts
}

// change runs f under the lock, and wakes the link if that leaves it something new.
func (e *Endpoint) change(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
	var now transports.Pending
	if len(e.records) > 0 {
		now |= transports.Records
	}
	if len(e.chunks) > 0 && e.chunks[0].after <= e.taken {
		now |= transports.Chunks
	}
	if e.placed < e.announced {
		now |= transports.Landings
	}
	before := transports.Pending(e.pending.Swap(uint32(now)))
	if now&^before != 0 && !e.closed.Load() {
		e.link.Wake()
	}
}

// call is change for the link's calls.
func (e *Endpoint) call(name string, f func()) {
	if e.closed.Load() {
		e.t.Errorf("the link called %s after Closed", name)
		return
	}
	e.change(f)
}

// Pending implements [transports.Endpoint].
func (e *Endpoint) Pending() transports.Pending { return transports.Pending(e.pending.Load()) }

// NextRecord implements [transports.Endpoint].
func (e *Endpoint) NextRecord() (record *mem.Buffer) {
	e.call("NextRecord", func() {
		if len(e.records) > 0 {
			record = mem.Get(len(e.records[0]))
			copy(record.Bytes(), e.records[0])
			e.records[0], e.records = nil, e.records[1:]
			e.taken++
		}
	})
	return record
}

// NextChunk implements [transports.Endpoint].
func (e *Endpoint) NextChunk(pieces [][]byte) (_ [][]byte, ok bool) {
	e.call("NextChunk", func() {
		ok = e.Pending()&transports.Chunks != 0
		if ok {
			pieces, e.chunks = append(pieces, e.chunks[0].pieces...), e.chunks[1:]
			e.inLink++
		}
	})
	return pieces, ok
}

// InLink is the number of chunks that the link has taken and not finished with.
func (e *Endpoint) InLink() (n int) {
	e.change(func() { n = e.inLink })
	return n
}

// Placed is the number of landings that the link has taken and not filled.
func (e *Endpoint) Placed() (n int) {
	e.change(func() { n = e.placed - e.landed })
	return n
}

// ChunkSent implements [transports.Endpoint].
func (e *Endpoint) ChunkSent() {
	e.call("ChunkSent", func() {
		e.inLink--
		if e.inLink < 0 {
			e.t.Error("the link called ChunkSent without a chunk")
		}
	})
	e.receiver.ChunkSent()
}

// Receive implements [transports.Endpoint].
func (e *Endpoint) Receive(record []byte) error {
	defer clear(record) // as its contract allows
	e.call("Receive", func() {})
	if len(record) > 0 && record[0] == kindData {
		return e.receiver.Record(record[1:])
	}
	if len(record) != len(Announcement(0)) || record[0] != kindAnnouncement {
		return fmt.Errorf("%w: a record is malformed", ErrProtocol)
	}
	_, most := e.link.Sizes()
	size := int(binary.LittleEndian.Uint32(record[1:]))
	if size < 1 || size > most {
		return fmt.Errorf("%w: it announced a chunk of %d bytes", ErrProtocol, size)
	}
	e.change(func() {
		e.landingAt(e.announced).size = size
		e.announced++
	})
	return e.deliver()
}

func (e *Endpoint) landingAt(i int) *landing {
	if i == len(e.landings) {
		e.landings = append(e.landings, landing{})
	}
	return &e.landings[i]
}

// NextLanding implements [transports.Endpoint].
func (e *Endpoint) NextLanding() (into []byte, owner *mem.Buffer) {
	e.call("NextLanding", func() {
		if e.placed >= e.announced+e.ahead {
			return
		}
		l := e.landingAt(e.placed)
		_, size := e.link.Sizes()
		if e.placed < e.announced {
			size = l.size
		}
		l.into, l.owner = e.alloc(size)
		into, owner = l.into, l.owner
		e.placed++
	})
	return into, owner
}

// Landed implements [transports.Endpoint].
func (e *Endpoint) Landed(n int) (err error) {
	e.call("Landed", func() {
		if e.landed == e.placed {
			err = fmt.Errorf("%w: a chunk came that had no landing", ErrProtocol)
			return
		}
		e.landings[e.landed].filled = n
		e.landed++
	})
	if err != nil {
		return err
	}
	return e.deliver()
}

// deliver passes on the chunks that have both landed and been announced.
func (e *Endpoint) deliver() error {
	for {
		var l landing
		e.change(func() {
			if e.landed > 0 && e.announced > 0 {
				l, e.landings = e.landings[0], e.landings[1:]
				e.announced, e.placed, e.landed = e.announced-1, e.placed-1, e.landed-1
			}
		})
		if l.into == nil {
			return nil
		}
		if l.filled > l.size {
			l.owner.Release()
			return fmt.Errorf("%w: it sent a chunk of %d bytes, and announced %d", ErrProtocol, l.filled, l.size)
		}
		e.receiver.Chunk(l.into[:l.filled])
		l.owner.Release()
	}
}

// Closed implements [transports.Endpoint].
func (e *Endpoint) Closed(cause error) {
	if e.closed.Swap(true) || cause == nil {
		e.t.Errorf("the link called Closed twice, or without a cause: %v", cause)
	}
	e.change(func() {
		for _, l := range e.landings {
			l.owner.Release()
		}
		e.records, e.chunks, e.landings = nil, nil, nil
		e.announced, e.placed, e.landed = 0, 0, 0
	})
	e.receiver.Closed(cause)
}

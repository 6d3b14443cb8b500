package core

import (
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// maxBacklog is how many bytes of records streams may queue. A call waits behind them.
	maxBacklog = 128 << 10
	// A backlog is charged to the quota in steps of backlogStep.
	backlogStep = 64 << 10
	// maxControl bounds the frames that a peer can make us queue without reading them.
	maxControl = 1 << 18
)

// recordsOut is the records that the link has yet to take. Frames are written straight
// into them.
type recordsOut struct {
	// overhead is what sealing adds to a record or a chunk, within their sizes.
	recordSize, chunkSize, overhead int

	full ring.Queue[*mem.Buffer]
	// tail is what has been written to last, with the room of the record as its capacity.
	tail []byte
	last *mem.Buffer
	// backlog is the size of the full records, and backlogCharged what the quota has of it.
	backlog, backlogCharged int
	// begun and taken count records, and controls about the control frames that are queued.
	begun, taken uint64
	controls     int
}

// control writes a frame that has no payload.
func (c *Conn) control(f frame) {
	if c.cause == nil {
		c.controls++
		c.writeFrame(&f)
	}
}

// write writes a message, without its body if that is large.
func (c *Conn) write(s *Stream, m *Message) {
	s.sent++
	c.writeMessage(s.id, m)
}

func (c *Conn) writeMessage(id streamID, m *Message) {
	c.messages++
	c.writeFrame(&frame{kind: frameMessage, flags: m.flags, header: uint32(len(m.Header)), value: uint32(m.Size), stream: id})
	if !m.large() {
		for _, piece := range m.Body {
			c.writeBytes(piece)
		}
	}
	c.writeBytes(m.Header)
}

func (c *Conn) writeFrame(f *frame) {
	if cap(c.tail)-len(c.tail) < frameSize {
		c.beginRecord()
	}
	n := len(c.tail)
	c.tail = c.tail[:n+frameSize]
	f.put(c.tail[n:])
}

func (c *Conn) writeBytes(b []byte) {
	for {
		n := copy(c.tail[len(c.tail):cap(c.tail)], b)
		c.tail, b = c.tail[:len(c.tail)+n], b[n:]
		if len(b) == 0 {
			return
		}
		c.beginRecord()
	}
}

func (c *Conn) beginRecord() {
	if c.last != nil {
		c.backlog += len(c.tail)
		c.full.Push(c.endRecord())
		c.chargeBacklog()
	}
	c.last = mem.Get(c.recordSize)
	c.tail = c.last.Bytes()[: 0 : c.recordSize-c.overhead]
	c.begun++
	c.setPending(transports.Records, true)
}

func (c *Conn) endRecord() *mem.Buffer {
	record := c.last
	record.Truncate(len(c.tail) + c.overhead)
	c.last, c.tail = nil, nil
	return record
}

func (c *Conn) chargeBacklog() {
	change := c.backlog&^(backlogStep-1) - c.backlogCharged
	switch {
	case change > 0:
		c.quota.Take(quota.Replies, change)
	case change < 0:
		c.quota.Give(quota.Replies, -change)
	}
	c.backlogCharged += change
	c.replies += change
}

// NextRecord implements [transports.Endpoint].
func (c *Conn) NextRecord() (record *mem.Buffer) {
	c.lockInLink()
	switch {
	case c.full.Len() > 0:
		record = c.full.Pop()
		c.backlog -= len(record.Bytes()) - c.overhead
		c.moved++
		c.controls = max(c.controls-len(record.Bytes())/frameSize, 0)
		c.chargeBacklog()
	case c.last != nil:
		record, c.controls = c.endRecord(), 0
		c.setPending(transports.Records, false)
	default:
		c.unlock()
		return nil
	}
	c.taken++
	if c.watch != nil {
		c.watch.sent.Add(len(record.Bytes()))
	}
	c.unflushed = 0
	if c.congested.Len() > 0 && c.backlog <= maxBacklog/2 {
		c.resumeList(&c.congested, func() bool { return c.backlog < maxBacklog })
	}
	c.offerChunk()
	c.unlock()
	heap.OrderIO()
	if c.seals != nil {
		b := record.Bytes()
		c.seals.recordsOut.seal(b[:0], b[:len(b)-tagSize])
	}
	return record
}

func (c *Conn) closeRecords() {
	for c.full.Len() > 0 {
		c.full.Pop().Release()
	}
	c.last.Release()
	c.last, c.tail, c.backlog = nil, nil, 0
	c.chargeBacklog()
	c.dropPartial()
}

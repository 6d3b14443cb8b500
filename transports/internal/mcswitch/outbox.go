package mcswitch

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// maxBatch is the most that one UDP send holds.
const maxBatch = 65507

// A batch is the packets that wait to leave by one port. It has a buffer only
// during a Receive.
type batch struct {
	buffer               *mem.Buffer
	size, segment, count int
	class                uint8
}

// An outbox readdresses packets, and sends each port's together.
type outbox struct {
	wire    softroce.Wire
	icrc    roce.ICRC
	waiting []*port
	sending softroce.Batch
	piece   [1][]byte
}

// add queues a copy of raw for the peer of p.
func (o *outbox) add(now cc.Time, p *port, raw []byte, class uint8) {
	b := &p.batch
	switch {
	case b.buffer == nil:
		b.buffer, o.waiting = mem.Get(maxBatch), append(o.waiting, p)
	case class != b.class, len(raw) > b.segment, b.size != b.count*b.segment,
		b.size+len(raw) > maxBatch, b.count >= o.wire.MaxSegments():
		o.send(now, p)
	}
	if b.count == 0 {
		b.segment, b.class = len(raw), class
	}
	packet := b.buffer.Bytes()[b.size:][:len(raw)]
	copy(packet, raw)
	packet[5], packet[6], packet[7] = byte(p.peer.QP>>16), byte(p.peer.QP>>8), byte(p.peer.QP) // the BTH's DestQP
	o.icrc.Seal(&roce.Envelope{Source: o.wire.Addr(), Destination: p.peer.Address, ID: uint16(b.count)}, packet)
	b.size += len(raw)
	b.count++
}

func (o *outbox) send(now cc.Time, p *port) {
	b := &p.batch
	o.piece[0] = b.buffer.Bytes()[:b.size]
	o.sending = softroce.Batch{To: p.peer.Address, Class: b.class, Pieces: o.piece[:], Segment: b.segment, Size: b.size}
	_ = o.wire.Send(now, &o.sending) // the sender repairs this as any other loss
	b.size, b.count = 0, 0
}

func (o *outbox) flush(now cc.Time) {
	for _, p := range o.waiting {
		o.send(now, p)
		p.batch.buffer.Release()
		p.batch.buffer = nil
	}
	clear(o.waiting)
	o.waiting = o.waiting[:0]
}

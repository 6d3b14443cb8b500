package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A transfer is a flow and its connection.
type transfer struct {
	*flow
	model            *packets
	sender, receiver *machine
	conn             simhost.Conn
	// place is its index in packets.transfers.
	place int
	// whole counts the bytes of the chunks that have landed.
	whole    int64
	landedAt time.Duration
}

func (p *packets) open(f *flow, path fabric.Path) {
	t := &transfer{flow: f, model: p, sender: p.machine(f.from), receiver: p.machine(f.to), place: len(p.transfers)}
	spec := simhost.Connection{SourcePort: f.sourcePort, Size: f.size, Landed: t.landed, Drained: t.drained}
	t.conn = p.connect(t.sender, t.receiver, p.w.classes[f.class], path, spec, f.start)
	if t.conn == nil {
		return
	}
	if f.size != endless {
		p.offered += uint64(packetsOf(f.size, p.w.cfg.MTU))
	}
	p.transfers = append(p.transfers, t)
	t.sender.shard.At(p.began.Add(f.start), t)
}

// Fire starts it.
func (t *transfer) Fire() {
	t.conn.Write(t.size)
	t.sender.turn()
}

// landed is told of each chunk as the receiver's application would be.
func (t *transfer) landed(n int) {
	t.whole += int64(n)
	if s := t.receiver.shard; t.whole == t.size {
		t.landedAt, s.landed = s.Now().Sub(t.model.began), append(s.landed, t)
		t.model.tell(s, t.onLanded)
	}
}

func (t *transfer) drained() {
	s := t.sender.shard
	s.drained = append(s.drained, t)
	t.model.tell(s, t.onAcknowledged)
}

// tell calls f, if there is one, once the engines are no longer in use.
func (p *packets) tell(s *shard, f func(now time.Duration)) {
	if f != nil {
		s.At(s.Now(), fabric.Func(func() { f(s.Now().Sub(p.began)) }))
	}
}

func (p *packets) close(t *transfer) {
	addStats(&p.closed, t.conn.Stats())
	last := p.transfers[len(p.transfers)-1]
	last.place, p.transfers[t.place] = t.place, last
	p.transfers = p.transfers[:len(p.transfers)-1]
	t.conn.Close()
	t.sender.turn()
	t.receiver.turn()
}

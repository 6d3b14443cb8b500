package sim

import (
	"container/heap"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// Both models are carriers. In packets, a channel is a connection.

func (p *packets) channel(from, to fabric.Address, sourcePort uint16, landed func(int64)) channel {
	spec := simhost.Connection{SourcePort: sourcePort, Size: endless, Landed: func(n int) { landed(int64(n)) }, Drained: func() {}}
	conn := p.connect(p.machine(from), p.machine(to), p.w.classes[0], p.w.pathOf(from, to, sourcePort), spec, p.w.now)
	if conn == nil {
		return nil
	}
	p.lasting = append(p.lasting, conn)
	return conn
}

func (p *packets) enter(host fabric.Address, f func()) {
	m := p.machine(host)
	m.shard.At(m.shard.Now(), fabric.Func(func() {
		f()
		m.turn()
	}))
}

func (p *packets) clock(host fabric.Address) time.Duration {
	return p.machines[host].shard.Now().Sub(p.began)
}

// A fluidChannel has a stream for each message in turn.
type fluidChannel struct {
	model      *fluid
	from, to   fabric.Address
	sourcePort uint16
	landed     func(int64)
	// sizes has the message that is being sent, and those that wait.
	sizes ring.Queue[int64]
}

func (m *fluid) channel(from, to fabric.Address, sourcePort uint16, landed func(int64)) channel {
	return &fluidChannel{model: m, from: from, to: to, sourcePort: sourcePort, landed: landed}
}

func (*fluid) enter(_ fabric.Address, f func())     { f() }
func (m *fluid) clock(fabric.Address) time.Duration { return time.Duration(m.now) }

func (c *fluidChannel) Write(n int64) {
	c.sizes.Push(n)
	if c.sizes.Len() == 1 {
		c.sendFirst()
	}
}

func (c *fluidChannel) sendFirst() {
	m, size := c.model, *c.sizes.At(0)
	s := m.w.newStream(c.from, c.to, c.sourcePort, size)
	s.flow, s.due, s.onLanded = &flow{size: size}, m.now, func() { c.landed(size) }
	s.onSent = func() {
		c.sizes.Skip()
		if c.sizes.Len() > 0 {
			c.sendFirst()
		}
	}
	heap.Push(&m.waiting, s)
}

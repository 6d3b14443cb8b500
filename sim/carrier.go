package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// The packet model is a carrier, whose channels are connections.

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

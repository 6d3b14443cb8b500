package sim

import (
	"math/rand/v2"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A machine runs an engine on a host of the fabric, as a driver does on a socket.
// It has a turn only when a packet comes, its link frees or its deadline is due,
// and a turn takes no time.
type machine struct {
	wire
	// worker, if set, shares the link with the engine.
	worker *worker
	// alarms are the times for which a turn is scheduled, the soonest last.
	alarms []cc.Time
	// warmIn is the window of its last turn.
	warmIn  uint
	stopped bool
}

func (p *packets) newWire(address fabric.Address) wire {
	host := p.w.net.Hosts()[address]
	return wire{model: p, address: address, host: host, shard: p.shards[host.Partition().Index()]}
}

func (p *packets) newMachine(address fabric.Address, newEngine func(simhost.Config) *simhost.Host) *machine {
	c := p.w.cfg
	m := &machine{wire: p.newWire(address)}
	m.engine = newEngine(simhost.Config{
		Wire: &m.wire, Random: rand.New(rand.NewPCG(c.Seed, firstHostStream+uint64(address))),
		NIC: c.Host == "nic", FrameTime: c.Rate.TimeFor(c.frame()), SkipICRC: c.protocol() != "switch",
	})
	p.machines[address] = m
	m.host.Attach(m)
	return m
}

// machine returns the one at an address, which has a soft device.
func (p *packets) machine(address fabric.Address) *machine {
	m := p.machines[address]
	if m == nil {
		m = p.newMachine(address, simhost.New)
	}
	return m
}

// Receive implements fabric.Endpoint.
func (m *machine) Receive(p *fabric.Packet) {
	if m.worker != nil && aggregate.Is(p.Data) {
		m.worker.receive(m.restore(p))
	} else {
		m.arrived = p
	}
	m.turn()
	m.arrived = nil
}

// Idle implements fabric.Endpoint.
func (m *machine) Idle() { m.turn() }

// Fire is an alarm.
func (m *machine) Fire() {
	m.alarms = m.alarms[:len(m.alarms)-1]
	m.turn()
}

func (m *machine) turn() {
	if m.stopped {
		return
	}
	if window := m.shard.Window(); m.warmIn != window {
		m.warmIn = window
		m.engine.Warm()
	}
	now, workerMaySend := m.shard.Now(), m.worker != nil && m.host.Idle()
	deadline := m.engine.Turn(now)
	if m.worker != nil {
		deadline = min(deadline, m.worker.turn(workerMaySend))
	}
	if deadline <= now && !m.host.Idle() {
		m.host.AwaitIdle()
		return
	}
	deadline = max(deadline, now+1)
	if deadline != cc.Never && (len(m.alarms) == 0 || deadline < m.alarms[len(m.alarms)-1]) {
		m.alarms = append(m.alarms, deadline)
		m.shard.At(deadline, m)
	}
}

package sim

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// An engine is a hub or a replicating switch.
type engine interface {
	Receive(now cc.Time) bool
	Flush(now cc.Time)
	Deadline() cc.Time
}

// A machine runs an engine on a host of the fabric, as a driver does on a socket.
// It has a turn only when a packet comes, its link frees or its deadline is due,
// and a turn takes no time.
type machine struct {
	wire
	engine engine
	hub    *rdma.Hub
	random *rand.Rand
	// burst is what timing.Burst is while the link is free.
	burst int
	// alarms are the times for which a turn is scheduled, the soonest last.
	alarms  []cc.Time
	stopped bool
}

// timing is that of the hosts. A NIC acknowledges every packet, keeps time exactly, and
// takes one packet from each flow in turn. Its loss timers are the product's own.
func (c *Config) timing() flow.Timing {
	t := flow.Software
	if c.Host == "nic" {
		t.AckDelay, t.AckAllowance, t.PromptBytes, t.Burst = 0, 0, 1, 1
		t.PacerSlack = max(2*c.Rate.TimeFor(c.frame()), 2*time.Nanosecond)
	}
	return t
}

// newMachine leaves it to the caller to give it an engine.
func (w *world) newMachine(address fabric.Address) *machine {
	m := &machine{random: rand.New(rand.NewPCG(w.cfg.Seed, firstHostStream+uint64(address)))}
	m.wire = wire{world: w, address: address, host: w.net.Hosts()[address], timing: w.cfg.timing()}
	m.burst, w.machines[address] = m.timing.Burst, m
	m.host.Attach(m)
	return m
}

// machine returns the one at an address, which has a soft device.
func (w *world) machine(address fabric.Address) *machine {
	m := w.machines[address]
	if m == nil {
		m = w.newMachine(address)
		m.hub = rdma.NewHub(softroce.New(&m.wire, m.random), 0)
		m.hub.FirstSequence, m.hub.Epoch, m.hub.Timing = m.random.Uint32, m.random.Uint32, &m.timing
		m.engine = m.hub
	}
	return m
}

// Receive implements fabric.Endpoint.
func (m *machine) Receive(p *fabric.Packet) {
	m.arrived = p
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

// turn lets data leave only while the link is free. So a flow's timestamps and its
// controller see the time when a packet really leaves, and a pause reaches the engine.
func (m *machine) turn() {
	if m.stopped {
		return
	}
	net := m.world.net
	now := net.Now()
	m.engine.Receive(now)

	idle := m.host.Idle()
	if !idle || m.datagrams {
		m.timing.Burst = 0
		m.engine.Flush(now)
	}
	if idle {
		m.timing.Burst = m.burst
		m.engine.Flush(now)
	}

	deadline := m.engine.Deadline()
	if deadline <= now && !m.host.Idle() {
		m.host.AwaitIdle()
		return
	}
	if deadline = max(deadline, now+1); deadline != cc.Never && (len(m.alarms) == 0 || deadline < m.alarms[len(m.alarms)-1]) {
		m.alarms = append(m.alarms, deadline)
		net.At(deadline, m)
	}
}

// Hosts are 10.0.0.0 and on, and all have one UDP port.
const udpPort = 49152

var groupAddr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 0, 0, 1}), udpPort)

func addrOf(a fabric.Address, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(a >> 8), byte(a)}), port)
}

func addressOf(addr netip.AddrPort) fabric.Address {
	ip := addr.Addr().As4()
	return fabric.Address(ip[2])<<8 | fabric.Address(ip[3])
}

package sim

import (
	"math/rand/v2"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A machine runs an engine on a host of the fabric, as a driver does on a socket.
// It has a turn only when a packet comes, its link frees or its deadline is due,
// and a turn takes no time.
type machine struct {
	wire
	// alarms are the times for which a turn is scheduled, the soonest last.
	alarms  []cc.Time
	stopped bool
}

func (w *world) newMachine(address fabric.Address, newEngine func(simhost.Config) *simhost.Host) *machine {
	c := w.cfg
	m := &machine{wire: wire{world: w, address: address, host: w.net.Hosts()[address]}}
	m.engine = newEngine(simhost.Config{
		Wire: &m.wire, Random: rand.New(rand.NewPCG(c.Seed, firstHostStream+uint64(address))),
		NIC: c.Host == "nic", FrameTime: c.Rate.TimeFor(c.frame()),
	})
	w.machines[address] = m
	m.host.Attach(m)
	return m
}

// machine returns the one at an address, which has a soft device.
func (w *world) machine(address fabric.Address) *machine {
	m := w.machines[address]
	if m == nil {
		m = w.newMachine(address, simhost.New)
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

func (m *machine) turn() {
	if m.stopped {
		return
	}
	net := m.world.net
	now := net.Now()
	deadline := m.engine.Turn(now)
	if deadline <= now && !m.host.Idle() {
		m.host.AwaitIdle()
		return
	}
	deadline = max(deadline, now+1)
	if deadline != cc.Never && (len(m.alarms) == 0 || deadline < m.alarms[len(m.alarms)-1]) {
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

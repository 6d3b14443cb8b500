// Package fabric is a packet-level model of a switched network, in virtual time.
// It knows nodes and packets, and nothing of what the packets say. It has no
// goroutine and reads no clock, so a run replays from its seed.
//
// Switches store and forward, and queue at their outputs. Each port has a queue
// for data, and one for control packets that is never paused.
package fabric

import (
	"math/rand/v2"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Start is the time of a new network.
const Start = cc.Time(time.Second)

// Mode is what switches do about a queue that grows.
type Mode uint8

// The modes.
const (
	Lossy   Mode = iota // drop what does not fit
	PFC                 // pause the link that it comes from
	Trim                // cut it down to its headers, if it allows that
	Bifrost             // meter long links by what may be in flight, and use PFC on the rest
	PortFC              // pause only the traffic for the congested port
)

// Routing is how a switch chooses among shortest paths.
type Routing uint8

// The kinds of routing.
const (
	ECMP     Routing = iota // by a hash of the addresses and the source port
	Spray                   // at random, for each packet
	Adaptive                // the shortest queue, for each packet
)

// Config describes the switches. Sizes include Overhead.
type Config struct {
	Seed    uint64
	Mode    Mode
	Routing Routing
	// Buffer is shared by the ports of a switch. If PortBuffer is set, each input
	// has that much to itself instead.
	Buffer, PortBuffer cc.Bytes
	// Frame is the size of the largest packet.
	Frame   cc.Bytes
	Marking Marking
	// Loss is the chance that the last switch loses a data packet, or trims it.
	Loss float64

	// Trim cuts a packet down to its headers, or refuses to. The mode Trim needs it.
	Trim func(data []byte) ([]byte, bool)
	// Record is called as a data packet that asks for telemetry leaves a switch.
	Record func(data []byte, hop Hop)
}

// Marking is the chance of an ECN mark: 0 while Min bytes wait, rising to Chance
// at Max, and 1 beyond. A Max of 0 marks nothing.
type Marking struct {
	Min, Max cc.Bytes
	Chance   float64
}

// A Hop is a port's telemetry.
type Hop struct {
	// Port numbers it in the network.
	Port int
	Now  cc.Time
	Rate cc.Rate
	// Sent is all that the port ever sent, and Queue what waits there.
	Sent, Queue cc.Bytes
}

// Counters count for the whole network.
type Counters struct {
	// Hops are transmissions of a packet over a link.
	Hops uint64
	// Drops are of data packets, and ControlDrops of the rest.
	Drops, ControlDrops  uint64
	Trims, Marks, Pauses uint64
}

// A Network is hosts, switches and a clock. It belongs to one goroutine.
type Network struct {
	Clock
	cfg      Config
	random   *rand.Rand
	counters Counters
	pool     pool

	hosts    []*Host
	homes    []home
	switches []*node
	// edges are the switches that have hosts.
	edges  []*node
	groups []*group
	// longest is the delay of the longest link.
	longest time.Duration
	ports   int
}

// New builds a network. Its links are up when it returns, which can take a while
// after Start.
func New(cfg Config, topology Topology) *Network {
	n := &Network{cfg: cfg, random: rand.New(rand.NewPCG(cfg.Seed, 0))}
	n.now = Start
	topology(builder{n})
	for _, s := range n.switches {
		s.equip()
	}
	n.findRoutes()
	if cfg.Mode == Bifrost {
		n.RunUntil(n.now.Add(n.longest)) // for the first grants
	}
	return n
}

// Hosts returns the hosts, indexed by their addresses.
func (n *Network) Hosts() []*Host { return n.hosts }

// Counters returns the counters.
func (n *Network) Counters() Counters { return n.counters }

// Ports returns the ports of all switches.
func (n *Network) Ports() (ports []*Port) {
	for _, s := range n.switches {
		ports = append(ports, s.ports...)
	}
	return ports
}

// Drain detaches the hosts' endpoints, and runs until nothing moves. It returns the
// bytes that are left in switches, which only a deadlock can hold there.
func (n *Network) Drain() (stuck cc.Bytes) {
	slowest := n.hosts[0].port.link.Rate
	for _, h := range n.hosts {
		h.endpoint = nil
	}
	for _, p := range n.Ports() {
		slowest = min(slowest, p.link.Rate)
	}
	// Any packet, pause or grant that is on its way has had its effect by then.
	quiet := 4 * (n.longest + slowest.TimeFor(n.cfg.Frame) + bifrostSlot)
	for moved := true; moved; {
		before := n.counters.Hops
		n.RunUntil(n.now.Add(quiet))
		moved = n.counters.Hops > before
	}
	for _, s := range n.switches {
		for _, p := range s.ports {
			stuck += p.queued
		}
	}
	return stuck
}

func (n *Network) drop(p *Packet) {
	if p.Control {
		n.counters.ControlDrops++
	} else {
		n.counters.Drops++
	}
	n.pool.put(p)
}

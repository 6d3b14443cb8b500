// Package fabric is a packet-level model of a switched network, in virtual time. It knows
// nodes and packets, and nothing of what the packets say. A run replays from its seed,
// on any number of threads.
//
// Each mechanism is a small file behind one of these seams:
//
//   - A [Topology] lays out switches and links, and tells each switch which of its ports
//     lead toward a host. See topology.go.
//   - A [Routing] picks one of those for a packet. See routing.go. A [Router] may also take
//     detours, and puts packets in virtual networks. See router.go.
//   - A [Queuing] picks a lane of such a network. See lanes.go.
//   - A [Mode] equips a switch's links. It may give the sending end a queue, which picks the
//     next packet to leave, and the receiving end an ingress, which takes packets in and is the
//     other half of flow control. See pfc.go for the simplest.
//
// The two ends of a link may run on different threads. So they share nothing but what
// [Port.signal] and packets carry, unless their Mode says otherwise.
package fabric

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Start is the time of a new network.
const Start = cc.Time(time.Second)

// A Mode is what switches do about a queue that grows.
type Mode struct {
	// Lossless modes drop nothing, given enough buffer.
	Lossless bool

	equip func(*node)
	// trims cuts what does not fit down to its headers, if the packet allows that.
	trims bool
	// serial says that the ends of a link share state, and so must share a thread.
	serial bool
}

// Lossy drops what does not fit.
var Lossy = Mode{equip: func(*node) {}}

// Config describes the switches. Sizes include Overhead.
type Config struct {
	Seed    uint64
	Mode    Mode
	Routing Routing
	// Router, if set, takes the place of Routing.
	Router Router
	// Lanes are for the mode Credit.
	Lanes Lanes
	// Buffer is shared by the ports of a switch. If PortBuffer is set, each input
	// has that much to itself instead.
	Buffer, PortBuffer cc.Bytes
	// Frame is the size of the largest packet.
	Frame   cc.Bytes
	Marking Marking
	// Loss is the chance that the last switch loses a data packet, or trims it, and
	// ControlLoss that it loses any other.
	Loss, ControlLoss float64
	// Priorities is how many there are, up to MaxPriorities. Hosts have them in turn.
	Priorities int
	// Weights are the first hosts' shares under SLIT and FairQueuing. The rest have 1, which is the least.
	Weights []float64

	// Threads is the most that run at once. It changes no result.
	Threads int
	// Serial puts everything in one partition, so that any event may touch any host.
	Serial bool

	// Trim cuts a packet's Data down to its headers, or refuses to.
	Trim func(data []byte) ([]byte, bool)
	// Observe, if set, is called as a data packet starts to leave a switch, on that switch's thread.
	Observe func(p *Packet, out *Port)
}

// Counters count for the whole network.
type Counters struct {
	// Hops are transmissions of a packet over a link.
	Hops uint64
	// Drops are of data packets, and ControlDrops of the rest.
	Drops, ControlDrops  uint64
	Trims, Marks, Pauses uint64
}

// A Network is hosts, switches and their clocks. Its methods are for one goroutine, and for
// the times when it is not running.
type Network struct {
	cfg      Config
	hosts    []*Host
	switches []*node
	groups   []*group
	ports    int
	// longest is the delay of the longest link.
	longest time.Duration

	// searched says that the routes were found by search, and not computed by the topology.
	searched bool
	// avoiding says that computed routes must leave out the links that have been cut.
	avoiding bool
	// geometry is nil unless the topology has virtual networks.
	geometry geometry
	routes   routes

	runner
}

// New builds a network. Its links are up when it returns, which can take a while
// after Start.
func New(cfg Config, topology Topology) *Network {
	n := &Network{cfg: cfg}
	topology(&builder{net: n, links: map[Link]*Link{}})
	n.searched = n.switches[0].toward == nil
	if n.searched {
		n.findRoutes()
	}
	n.divide()
	n.chooseRoutes()
	for _, s := range n.switches {
		cfg.Mode.equip(s)
	}
	if n.next() != cc.Never {
		n.RunUntil(n.now.Add(n.longest)) // for the first grants
	}
	return n
}

// Hosts returns the hosts, indexed by their addresses.
func (n *Network) Hosts() []*Host { return n.hosts }

// Counters returns the counters.
func (n *Network) Counters() (sum Counters) {
	for _, part := range n.partitions {
		c := &part.counters
		sum = Counters{
			sum.Hops + c.Hops, sum.Drops + c.Drops, sum.ControlDrops + c.ControlDrops,
			sum.Trims + c.Trims, sum.Marks + c.Marks, sum.Pauses + c.Pauses,
		}
	}
	return sum
}

// Ports returns the ports of all switches.
func (n *Network) Ports() []*Port {
	ports := make([]*Port, 0, n.ports-len(n.hosts))
	for _, s := range n.switches {
		ports = append(ports, s.ports...)
	}
	return ports
}

// PortCount is above every port's Number.
func (n *Network) PortCount() int { return n.ports }

// Drain detaches the hosts' endpoints, and runs until nothing moves. It returns the
// bytes that are left in switches, which only a deadlock can hold there.
func (n *Network) Drain() (stuck cc.Bytes) {
	slowest := n.hosts[0].port.link.Rate
	for _, h := range n.hosts {
		h.endpoint = nil
	}
	ports := n.Ports()
	for _, p := range ports {
		if p.Rate() != p.link.Rate {
			p.Slow(1)
		}
		slowest = min(slowest, p.link.Rate)
	}
	// Any packet, pause or grant that is on its way has had its effect by then.
	quiet := 4 * (n.longest + slowest.TimeFor(n.cfg.Frame) + bifrostSlot)
	for moved := true; moved; {
		before := n.Counters().Hops
		n.RunUntil(n.now.Add(quiet))
		moved = n.Counters().Hops > before
	}
	for _, p := range ports {
		stuck += p.queued
	}
	return stuck
}

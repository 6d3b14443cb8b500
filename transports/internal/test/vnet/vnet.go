// Package vnet is a network for tests: hosts on one switch, in virtual time.
// It has no goroutine and reads no clock, so a run replays from its seed.
//
// Unlike package fabric, which calls its hosts and models what switches do, it leaves
// the loop to the test, and its links may be instant and change at any time.
//
// A test gives each soft device a [Host] as its wire, and loops:
//
//	for !done() {
//		deadline := cc.Never
//		for _, d := range devices {
//			d.Receive(network.Now())
//			// Poll and post.
//			d.Flush(network.Now())
//			deadline = min(deadline, d.Deadline())
//		}
//		if !network.Advance(deadline) {
//			t.Fatal("nothing more will happen")
//		}
//	}
package vnet

import (
	"container/heap"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Start is the time of a new network.
const Start = cc.Time(time.Second)

// port is every host's: an ephemeral one, as soft devices have.
const port = 49152

// A Network is a switch and a clock. It belongs to one goroutine.
type Network struct {
	now     cc.Time
	random  *rand.Rand
	hosts   map[netip.AddrPort]*Host
	added   uint32
	transit transit
	hops    uint64
	// spare packets have been received. Making each anew would be much of a test's time.
	spare  []*packet
	joined []byte
}

// New returns a network without hosts. The seed decides ECN marks, jitter and loss.
func New(seed uint64) *Network {
	return &Network{now: Start, random: rand.New(rand.NewPCG(seed, 0)), hosts: make(map[netip.AddrPort]*Host)}
}

// AddHost joins a host to the switch. Their addresses are 10.0.0.1 and on.
func (n *Network) AddHost(link Link) *Host {
	n.added++
	ip := netip.AddrFrom4([4]byte{10, byte(n.added >> 16), byte(n.added >> 8), byte(n.added)})
	h := &Host{network: n, addr: netip.AddrPortFrom(ip, port), link: link}
	n.hosts[h.addr] = h
	return h
}

// Now is the virtual time.
func (n *Network) Now() cc.Time { return n.now }

// Advance moves the clock to deadline, or to the next arrival at a host if that
// is sooner. It returns false if there is neither.
func (n *Network) Advance(deadline cc.Time) bool {
	for len(n.transit) > 0 && n.transit[0].at <= max(deadline, n.now) {
		n.now = n.transit[0].at
		p := heap.Pop(&n.transit).(*packet)
		switch to := n.hosts[p.to]; {
		case to == nil:
		case !p.switched:
			to.forward(p)
		default:
			to.deliver(p)
			deadline = n.now
		}
	}
	if deadline == cc.Never {
		return false
	}
	n.now = max(n.now, deadline)
	return true
}

// A packet is on its way to the switch, or from there to its host.
type packet struct {
	from, to netip.AddrPort
	class    uint8
	data     []byte
	switched bool
}

func (n *Network) newPacket(from netip.AddrPort, b *softroce.Batch, data []byte) *packet {
	if len(n.spare) == 0 {
		n.spare = append(n.spare, new(packet))
	}
	p := n.spare[len(n.spare)-1]
	n.spare = n.spare[:len(n.spare)-1]
	*p = packet{from: from, to: b.To, class: b.Class, data: append(p.data[:0], data...)}
	return p
}

func (n *Network) schedule(p *packet, at cc.Time) {
	n.hops++
	n.transit = append(n.transit, hop{at, n.hops, p})
	heap.Fix(&n.transit, len(n.transit)-1) // Push would allocate
}

// A hop is a packet on its way over one link.
type hop struct {
	at     cc.Time
	order  uint64 // breaks ties
	packet *packet
}

// transit is a heap of packets by time of arrival.
type transit []hop

func (t *transit) Len() int      { return len(*t) }
func (t *transit) Swap(i, j int) { (*t)[i], (*t)[j] = (*t)[j], (*t)[i] }
func (t *transit) Push(a any)    { *t = append(*t, a.(hop)) }

func (t *transit) Less(i, j int) bool {
	a, b := &(*t)[i], &(*t)[j]
	return a.at < b.at || a.at == b.at && a.order < b.order
}

func (t *transit) Pop() any {
	last := len(*t) - 1
	p := (*t)[last].packet
	*t = (*t)[:last]
	return p
}

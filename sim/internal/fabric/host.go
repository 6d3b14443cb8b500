package fabric

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// An Endpoint is what runs on a host.
type Endpoint interface {
	// Receive must not keep p.
	Receive(p *Packet)
	// Idle is called once after AwaitIdle, when the host's data has all left.
	Idle()
}

// A Host has one link. What it sends waits for that without bound.
type Host struct {
	address  Address
	port     *Port
	endpoint Endpoint
	// busyUntil is when its last data packet will have left.
	busyUntil cc.Time
	awaiting  bool
}

// Attach has e hear what happens at the host.
func (h *Host) Attach(e Endpoint) { h.endpoint = e }

// Downlink is the switch's port that leads to the host.
func (h *Host) Downlink() *Port { return h.port.peer }

// NewPacket returns an empty packet from this host, with room for size bytes.
func (h *Host) NewPacket(size int) *Packet {
	p := h.port.net.newPacket(size)
	p.From = h.address
	return p
}

// Send takes over a packet from NewPacket.
func (h *Host) Send(p *Packet) { h.port.enqueue(p) }

// Idle reports whether all the data that was sent has left.
func (h *Host) Idle() bool { return h.port.queued == 0 && h.busyUntil <= h.port.net.now }

// AwaitIdle asks for a call of the endpoint's Idle. The host must not be idle now.
func (h *Host) AwaitIdle() {
	h.awaiting = true
	h.port.wake()
}

func (h *Host) receive(p *Packet) {
	if h.endpoint != nil {
		h.endpoint.Receive(p)
	}
	h.port.net.pool.put(p)
}

// Transit is how long a train of packets takes between two hosts, alone in the
// network. All have the size of the first, but for the last; sizes are without
// Overhead.
func (n *Network) Transit(from, to Address, packets, first, last int) time.Duration {
	// Both are when a packet has crossed the links so far: the first and the last.
	var head, tail, slowest, delay float64
	probe := &Packet{From: from, To: to}
	for p := n.hosts[from].port; p != nil; {
		full, short := p.perByte*float64(first+Overhead), p.perByte*float64(last+Overhead)
		head, slowest = head+full, max(slowest, full)
		if packets > 1 {
			tail = max(tail, head+float64(packets-2)*slowest)
		}
		tail += short
		delay += float64(p.link.Delay)
		if p.peer.host != nil {
			break
		}
		p = p.peer.node.route(probe, ECMP)
	}
	return time.Duration(tail/perNanosecond + delay)
}

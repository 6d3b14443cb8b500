package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// An Endpoint is what runs on a host.
type Endpoint interface {
	// Receive must not keep p.
	Receive(p *Packet)
	// Idle is called once after AwaitIdle, when the host's data has all left.
	Idle()
}

// A shim is a mode's part in a host, between its endpoint and its link.
type shim interface {
	sending(*Packet)
	received(*Packet)
}

// A Host has one link. What it sends waits for that without bound.
type Host struct {
	port     *Port
	endpoint Endpoint
	shim     shim
	// busyUntil is when its last data packet will have left.
	busyUntil cc.Time
	address   Address
	awaiting  bool
	// rate is what it can send to other servers.
	rate cc.Rate
}

// Attach has e hear what happens at the host.
func (h *Host) Attach(e Endpoint) { h.endpoint = e }

// Partition is the one whose clock it keeps.
func (h *Host) Partition() *Partition { return h.port.part }

// Downlink is the switch's port that leads to the host.
func (h *Host) Downlink() *Port { return h.port.peer }

// Rate is what it can send to the rest of the network.
func (h *Host) Rate() cc.Rate { return h.rate }

// NewPacket returns an empty packet from this host.
func (h *Host) NewPacket() *Packet {
	p := h.port.part.pool.get()
	p.From = h.address
	return p
}

// Send takes over a packet from NewPacket.
func (h *Host) Send(p *Packet) {
	if h.shim != nil {
		h.shim.sending(p)
	}
	h.port.enqueue(p)
}

// Idle reports whether all the data that was sent has left.
func (h *Host) Idle() bool { return h.port.queued == 0 && h.busyUntil <= h.port.part.now }

// AwaitIdle asks for a call of the endpoint's Idle. The host must not be idle now.
func (h *Host) AwaitIdle() {
	h.awaiting = true
	h.port.wake()
}

func (h *Host) receive(p *Packet) {
	if h.shim != nil {
		h.shim.received(p)
	}
	if h.endpoint != nil {
		h.endpoint.Receive(p)
	}
	h.port.part.pool.put(p)
}

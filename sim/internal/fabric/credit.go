package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// Credit buffers at a switch's inputs, in virtual lanes. A packet is sent only when its lane
// has credit for all of it, and only the head of a lane can leave. See crossbar.go for who is next.
var Credit = Mode{Lossless: true, equip: func(s *node) {
	for _, p := range s.ports {
		outputOf(p, s)
	}
	lanes, inputs := &s.net.cfg.Lanes, s.inputs()
	for _, p := range inputs {
		in := &laneInput{
			port: p, arbiter: newArbiter(lanes.switchWeights(), lanes.width(), s.net.cfg.Frame),
			buffers: make([]laneBuffer, lanes.Count()), perByte: p.perByte / lanes.Speedup,
		}
		sender := outputOf(p.peer, s)
		for i := range in.buffers {
			in.buffers[i] = laneBuffer{input: in, index: uint8(i)}
			sender.credits = append(sender.credits, s.laneSize(len(inputs)))
		}
		p.ingress = in
	}
}}

// laneSize divides the buffer evenly among so many inputs, and then among their lanes.
func (s *node) laneSize(inputs int) cc.Bytes {
	cfg := &s.net.cfg
	if cfg.PortBuffer > 0 {
		return cfg.PortBuffer / cc.Bytes(cfg.Lanes.Count())
	}
	return cfg.Buffer / cc.Bytes(inputs*cfg.Lanes.Count())
}

// SmallestLane is the size of the one that holds least.
func (n *Network) SmallestLane() cc.Bytes {
	most := 1
	for _, s := range n.switches {
		most = max(most, len(s.inputs()))
	}
	return n.switches[0].laneSize(most)
}

// CreditLoop is what a lane must hold to keep a link full: the link's round trip, and a frame each
// for the packet on its way in, the one that the credit waits behind, and rounding.
func CreditLoop(bdp, frame cc.Bytes) cc.Bytes { return bdp + 3*frame }

// A laneBuffer is one lane of a switch's input, or of what a host has yet to send.
type laneBuffer struct {
	fifo
	// input is nil in a host.
	input *laneInput
	// owed has come in and not been credited. It is less than held if multicast has made copies.
	held, owed cc.Bytes
	index      uint8
	// passed counts the times that the head's output has found the input busy, and awaited says
	// that the output now waits for it.
	passed  uint8
	awaited bool
}

// A laneInput is the ingress of a link with credits, and an input of the crossbar.
type laneInput struct {
	port    *Port
	buffers []laneBuffer
	arbiter
	freeAt  picoseconds
	perByte float64
	// woken says that it is scheduled to offer its heads.
	woken bool
}

// receive gives the credit back at once for a packet that the switch drops.
func (in *laneInput) receive(p *Packet) {
	b := &in.buffers[p.lane]
	b.owed += p.size()
	in.port.node.dispatch(p)
	b.repay()
}

func (in *laneInput) admit(p *Packet, out *Port) bool {
	in.port.held += p.size()
	out.enqueue(p)
	return true
}

// release has nothing left to do, since the output has taken the packet from its lane.
func (*laneInput) release(*Packet, *Port) {}

// repay sends credit for the room that has become free, and returns how much.
func (b *laneBuffer) repay() cc.Bytes {
	freed := b.owed - b.held
	if freed <= 0 {
		return 0
	}
	port := b.input.port
	c := port.part.pool.get()
	c.in, c.lane, c.Size, b.owed = port.peer, b.index, int32(freed), b.held
	port.signal((*credit)(c))
	return freed
}

// credit is a packet as the event of Size bytes of credit reaching a sender.
type credit Packet

func (c *credit) Fire() {
	port := c.in
	port.queue.(*laneOutput).charge(c.lane, -cc.Bytes(c.Size))
	port.part.pool.put((*Packet)(c))
	if port.queued > 0 {
		port.wake()
	}
}

// refund restores the credit of a packet that the link has lost, as InfiniBand's counters do.
func (p *Port) refund(packet *Packet) {
	if out, ok := p.queue.(*laneOutput); ok && packet.Service == Data {
		out.charge(packet.lane, -packet.size())
	}
}

// occupancy is the data that waits for a port, and that which it has sent and has no credit back for.
func (p *Port) occupancy() cc.Bytes {
	if out, ok := p.queue.(*laneOutput); ok {
		return p.queued + out.used
	}
	return p.queued
}

package fabric

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
)

// An input of a crossbar passes on one packet at a time, and an output takes one. Whichever
// becomes free looks for a partner, in its arbiter's order. An output passes over a head whose
// input is busy. But two ports may never be free together, so it waits for that input once the
// head has run out of patience, or its class has fallen behind.

// patience is how often a head may be passed over.
const patience = 16

// A laneOutput is the queue of a link with lanes. Its packets stay in the buffers that they came into.
type laneOutput struct {
	port *Port
	// at is its switch, or that of its host.
	at    *node
	lanes *Lanes
	arbiter
	// waiting has, for each lane of each class, the buffers whose heads want it, in the order that they asked.
	waiting [][]*laneBuffer
	// own are the buffers of packets that start here, in the same order.
	own []laneBuffer
	// credits is nil on the way to a host, which takes all that comes.
	credits []cc.Bytes
	used    cc.Bytes
}

// outputOf makes a port's queue, unless it has one. near is the switch at one end of its link.
func outputOf(p *Port, near *node) *laneOutput {
	if p.queue == nil {
		cfg := &near.net.cfg
		at, weights := p.node, cfg.Lanes.switchWeights()
		if p.host != nil {
			at, weights = near, cfg.Lanes.hostWeights()
		}
		o := &laneOutput{port: p, at: at, lanes: &cfg.Lanes, arbiter: newArbiter(weights, cfg.Lanes.width(), cfg.Frame)}
		o.waiting = make([][]*laneBuffer, len(weights)*o.width)
		p.queue = o
	}
	return p.queue.(*laneOutput)
}

func (o *laneOutput) push(p *Packet) {
	if o.port.host == nil {
		if in, ok := p.in.ingress.(*laneInput); ok {
			b := &in.buffers[p.lane]
			p.lane, p.via = o.laneAfter(p), o.port
			o.add(b, p)
			in.wake()
			return
		}
	}
	o.add(o.ownBuffer(p, int(p.From)), p)
}

// laneAfter returns the lane here of a packet that has come in on another of its class.
func (o *laneOutput) laneAfter(p *Packet) uint8 {
	return p.lane - p.lane%uint8(o.width) + uint8(o.lanes.of(o.at, p))
}

// ownBuffer gives a packet that starts here its course and its lane. Class numbers wrap around.
func (o *laneOutput) ownBuffer(p *Packet, class int) *laneBuffer {
	if o.own == nil {
		o.own = make([]laneBuffer, len(o.waiting))
		for i := range o.own {
			o.own[i].index = uint8(i)
		}
	}
	if o.port.host != nil && p.To >= 0 {
		p.course = o.at.net.routes.plan(o.at, p.To)
	}
	slot := class%len(o.classes)*o.width + o.lanes.of(o.at, p)
	p.lane = uint8(slot % o.lanes.Count())
	return &o.own[slot]
}

func (o *laneOutput) add(b *laneBuffer, p *Packet) {
	b.held += p.size()
	b.push(p)
	if b.head == p {
		o.ask(b)
	}
}

// ask lists a buffer whose head wants this output.
func (o *laneOutput) ask(b *laneBuffer) {
	slot := b.index
	if b.input != nil {
		slot = b.head.lane
	}
	o.waiting[slot] = append(o.waiting[slot], b)
}

func (o *laneOutput) pop() *Packet {
	if o.port.queued == 0 {
		return nil
	}
	for _, class := range o.order {
		for turn := range o.width {
			slot := o.slot(class, turn)
			for i, b := range o.waiting[slot] {
				if o.credits != nil && o.credits[b.head.lane] < b.head.size() {
					break // so that small packets do not starve a large one
				}
				if b.input == nil || !b.input.busy() {
					return o.take(slot, i)
				}
				if b.passed == patience || o.behind(class) {
					b.awaited = true
					return nil
				}
				b.passed++
			}
		}
	}
	return nil
}

// take removes the head of the i-th buffer that waits in a slot.
func (o *laneOutput) take(slot, i int) *Packet {
	b := o.waiting[slot][i]
	o.waiting[slot] = slices.Delete(o.waiting[slot], i, i+1)
	p := b.pop()
	b.held, b.passed, b.awaited, p.via = b.held-p.size(), 0, false, nil
	o.served(slot, p.size())
	if p.Service == Data {
		o.charge(p.lane, p.size())
	}
	if b.input != nil {
		b.input.passOn(b, p)
	} else if b.head != nil {
		o.ask(b)
	}
	return p
}

func (o *laneOutput) charge(lane uint8, size cc.Bytes) {
	if o.credits != nil {
		o.credits[lane] -= size
		o.used += size
	}
}

// passOn is told that p has been taken from b. The copies of a multicast packet cross together,
// so the input is busy only for the room that it frees.
func (in *laneInput) passOn(b *laneBuffer, p *Packet) {
	part := in.port.part
	in.port.held -= p.size()
	in.served(int(b.index), p.size())
	in.freeAt = max(in.freeAt, picoseconds(part.now)*perNanosecond) + picoseconds(in.perByte*float64(b.repay()))
	if b.head != nil {
		b.head.via.queue.(*laneOutput).ask(b)
	}
	if in.port.held > 0 {
		in.woken = true
		part.At(in.free(), in)
	}
}

func (in *laneInput) free() cc.Time { return cc.Time(in.freeAt / perNanosecond) }
func (in *laneInput) busy() bool    { return in.woken || in.free() > in.port.part.now }

// wake has a busy input offer its heads as soon as it is free.
func (in *laneInput) wake() {
	if !in.woken && in.busy() {
		in.woken = true
		in.port.part.At(in.free(), in)
	}
}

// Fire offers the heads to their outputs, and first to those that wait for them.
func (in *laneInput) Fire() {
	in.woken = false
	for _, awaited := range [2]bool{true, false} {
		for _, class := range in.order {
			for turn := range in.width {
				b := &in.buffers[in.slot(class, turn)]
				if b.head == nil || b.awaited != awaited || b.head.via.free() > in.port.part.now {
					continue
				}
				held := in.port.held
				b.head.via.transmit()
				if in.port.held < held {
					return
				}
			}
		}
	}
}

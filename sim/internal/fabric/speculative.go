package fabric

// Speculative packets are SRP's. They leave when nothing else can, and take no part in flow
// control. One that has waited too long is trimmed, which tells its sender, or else dropped.

// speculativeFrames, and a link's delay, are how long one may wait.
const speculativeFrames = 4

func (p *Port) speculate(packet *Packet) {
	if p.speculative == nil {
		p.speculative = new(fifo)
	}
	packet.since = p.part.now
	p.speculative.push(packet)
	p.wake()
}

// expire is called as the port chooses its next packet.
func (p *Port) expire() {
	q, s := p.speculative, p.node
	if q.head == nil {
		return
	}
	patience := p.link.Delay + p.link.Rate.TimeFor(speculativeFrames*s.net.cfg.Frame)
	for q.head != nil && p.part.now.Sub(q.head.since) > patience {
		packet := q.pop()
		if p.controlQueued+trimmedFrame <= s.net.cfg.inputLimit() && s.trim(packet) {
			p.controlQueued += packet.size()
			p.control.push(packet)
		} else {
			p.part.drop(packet)
		}
	}
}

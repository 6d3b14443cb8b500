package fabric

import "github.com/verbatim-rpc/verbatim/cc"

const (
	// An input may take one part in sharedDivisor of the free shared buffer.
	sharedDivisor = 8
	// It always may hold gapFrames, and resumes that far below where it paused.
	gapFrames = 2
)

// PFC pauses the link that too much has come from.
var PFC = Mode{Lossless: true, equip: func(s *node) {
	for _, p := range s.inputs() {
		pauseWhenFull(p)
	}
}}

// pauseWhenFull puts PFC on the traffic that comes in by p.
func pauseWhenFull(p *Port) {
	cfg := &p.node.net.cfg
	in := pfcInput{p, cc.Bytes(max(cfg.Priorities, 1)) * headroom(*p.link, cfg.Frame)}
	p.node.reserved += in.headroom
	if cfg.Priorities > 1 {
		pauseEachPriority(in)
	} else {
		p.ingress = new(in)
	}
}

// headroom is what a link can bring beyond its threshold: the gap, the link's
// round trip, and a frame each for the packet that crossed the threshold, the one
// that the pause waits behind, the one that it finds leaving, and rounding.
func headroom(link Link, frame cc.Bytes) cc.Bytes { return link.BDP() + (gapFrames+4)*frame }

// A pfcInput pauses its link while it holds too much.
type pfcInput struct {
	port     *Port
	headroom cc.Bytes
}

func (in *pfcInput) admit(p *Packet, out *Port) bool {
	port := in.port
	ok := port.hold(p)
	if gap := gapFrames * port.node.net.cfg.Frame; port.held > gap && !port.pausing && port.held > in.threshold()+gap {
		port.pausing = true
		port.part.counters.Pauses++
		port.signal((*pause)(port.peer))
	}
	if ok {
		out.enqueue(p)
	}
	return ok
}

func (in *pfcInput) release(p *Packet, _ *Port) {
	port := in.port
	port.letGo(p)
	if port.pausing && port.held <= in.threshold() {
		port.pausing = false
		port.signal((*resume)(port.peer))
	}
}

func (in *pfcInput) threshold() cc.Bytes {
	s := in.port.node
	if limit := s.net.cfg.PortBuffer; limit > 0 {
		return max(0, limit-in.headroom)
	}
	return max(0, s.net.cfg.Buffer-s.reserved-s.used) / sharedDivisor
}

// pause and resume are a port as the event of such a frame reaching it.
type (
	pause  Port
	resume Port
)

func (p *pause) Fire() { p.paused = true }

func (r *resume) Fire() {
	r.paused = false
	(*Port)(r).wake()
}

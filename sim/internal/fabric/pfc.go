package fabric

import "github.com/verbatim-rpc/verbatim/cc"

const (
	// An input may take one part in sharedDivisor of the free shared buffer.
	sharedDivisor = 8
	// It always may hold gapFrames, and resumes that far below where it paused.
	gapFrames = 2
)

// headroom is what a link can bring beyond its threshold: the gap, the link's
// round trip, and a frame each for the packet that crossed the threshold, the one
// that the pause waits behind, the one that it finds leaving, and rounding.
func headroom(link Link, frame cc.Bytes) cc.Bytes { return link.BDP() + (gapFrames+4)*frame }

// A pausable is the queue of a link that PFC may stop.
type pausable struct {
	fifo
	paused bool
}

func (q *pausable) pop() *Packet {
	if q.paused {
		return nil
	}
	return q.fifo.pop()
}

// A pfcInput pauses its link while it holds too much.
type pfcInput input

func (in *pfcInput) admit(p *Packet, _ *Port) bool {
	ok := (*input)(in).hold(p)
	if n := in.port.net; !in.pausing && in.held > in.threshold()+gapFrames*n.cfg.Frame {
		in.pausing = true
		n.counters.Pauses++
		in.port.signal((*pause)(in.port.peer))
	}
	return ok
}

func (in *pfcInput) release(p *Packet, out *Port) {
	(*input)(in).release(p, out)
	if in.pausing && in.held <= in.threshold() {
		in.pausing = false
		in.port.signal((*resume)(in.port.peer))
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

func (p *pause) Fire() { p.plain.paused = true }

func (r *resume) Fire() {
	r.plain.paused = false
	(*Port)(r).wake()
}

package fabric

import "github.com/verbatim-rpc/verbatim/internal/ring"

const (
	ndpPackets = 8
	// ndpHeaders may leave for each full packet.
	ndpHeaders = 10
)

// NDP keeps eight packets at each output. Beyond that a coin decides whether the newcomer is
// trimmed or the last in the queue, so that no sender's phase lets it win every time.
var NDP = Mode{trims: true, equip: func(s *node) {
	s.controlWeight = ndpHeaders * trimmedFrame / float32(s.net.cfg.Frame)
	for _, p := range s.inputs() {
		p.ingress = ndpInput{}
	}
	for _, p := range s.ports {
		p.queue = new(shortQueue)
	}
}}

type shortQueue struct{ ring.Queue[*Packet] }

func (q *shortQueue) push(p *Packet) { q.Push(p) }

func (q *shortQueue) pop() *Packet {
	if q.Len() == 0 {
		return nil
	}
	return q.Pop()
}

type ndpInput struct{ unlimited }

func (ndpInput) admit(p *Packet, out *Port) bool {
	q := out.queue.(*shortQueue)
	if out.queued+p.size() <= ndpPackets*out.node.net.cfg.Frame || q.Len() == 0 {
		out.enqueue(p)
		return true
	}
	if out.part.random.Uint64()%2 == 0 {
		return false
	}
	last := q.At(q.Len() - 1)
	trimmed := *last
	*last = p
	out.queued += p.size() - trimmed.size()
	out.node.refuse(trimmed, out)
	return true
}

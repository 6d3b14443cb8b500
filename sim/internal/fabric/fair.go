package fabric

import (
	"slices"
	"sort"
)

// FairQueuing shares each port among the hosts that send through it, by their weights. It keeps
// each one's last label, as self-clocked fair queuing does, and so is exact to within a packet.
var FairQueuing = Mode{equip: func(s *node) {
	rankOutputs(s, func(*Port) labeller { return &fairLabels{&s.net.cfg, map[Address]float64{}} })
}}

func (c *Config) weight(host Address) float64 {
	if int(host) < len(c.Weights) {
		return c.Weights[host]
	}
	return 1
}

type fairLabels struct {
	cfg  *Config
	last map[Address]float64
}

func (f *fairLabels) label(p *Packet, clock float64) float64 {
	label := max(f.last[p.From], clock) + float64(p.size())/f.cfg.weight(p.From)
	f.last[p.From] = label
	return label
}

func (f *fairLabels) leaving(p *Packet, clock float64) {
	if f.last[p.From] <= clock {
		delete(f.last, p.From)
	}
}

func (f *fairLabels) dropped(p *Packet) { f.last[p.From] -= float64(p.size()) / f.cfg.weight(p.From) }

// A labeller ranks the packets of one port. A label counts bytes over weight.
type labeller interface {
	label(p *Packet, clock float64) float64
	leaving(p *Packet, clock float64)
	dropped(p *Packet)
}

// A ranked queue sends the lowest label first, and drops the highest.
type ranked struct {
	labeller
	packets []labelled
	// clock is the highest label that has been sent.
	clock float64
}

type labelled struct {
	*Packet
	label float64
}

func rankOutputs(s *node, newLabeller func(out *Port) labeller) {
	for _, p := range s.inputs() {
		p.ingress = (*rankedInput)(p)
	}
	for _, p := range s.ports {
		p.queue = &ranked{labeller: newLabeller(p)}
	}
}

func (q *ranked) push(p *Packet) {
	label := q.label(p, q.clock)
	i := sort.Search(len(q.packets), func(i int) bool { return q.packets[i].label > label })
	q.packets = slices.Insert(q.packets, i, labelled{p, label})
}

func (q *ranked) pop() *Packet {
	if len(q.packets) == 0 {
		return nil
	}
	first := q.packets[0]
	q.packets, q.clock = q.packets[1:], max(q.clock, first.label)
	q.leaving(first.Packet, q.clock)
	return first.Packet
}

// A rankedInput admits everything, and then has the output drop what does not fit. An output
// may hold half of a shared buffer, or as much as an input has to itself.
type rankedInput Port

func (*rankedInput) admit(p *Packet, out *Port) bool {
	q, s := out.queue.(*ranked), out.node
	s.used += p.size()
	out.enqueue(p)
	limit := s.net.cfg.PortBuffer
	for len(q.packets) > 0 && (limit > 0 && out.queued > limit || limit == 0 && out.queued > s.net.cfg.Buffer-s.used) {
		last := q.packets[len(q.packets)-1].Packet
		q.packets = q.packets[:len(q.packets)-1]
		out.queued -= last.size()
		last.in.ingress.release(last, out)
		q.dropped(last)
		s.part.drop(last)
	}
	return true
}

func (in *rankedInput) release(p *Packet, _ *Port) { in.node.used -= p.size() }

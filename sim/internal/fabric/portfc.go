package fabric

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

// PortFC follows the abstract of that name: a link has a queue for each output of
// the switch that it leads to, and an output that fills pauses only those.
//
// Servers that relay make rings of links, in which such pauses could still wait for
// each other. So queues are also split by how many hops their packets have left. A
// queue then waits only for those with fewer, and the last hop waits for nothing.
var PortFC = Mode{Lossless: true, serial: true, equip: func(s *node) {
	backlogs := map[laneKey]*backlog{}
	for _, p := range s.inputs() {
		l := &lanes{port: p.peer, all: map[laneKey]*lane{}, backlogs: backlogs}
		p.ingress, p.peer.queue = l, l
	}
}}

// A backlog is what waits at one output with the same number of hops left.
type backlog struct {
	bytes cc.Bytes
	// paused are the queues upstream that it has stopped.
	paused []*lane
}

// A lane is the queue of one link for one backlog of the next switch.
type lane struct {
	fifo
	owner *lanes
	// stopped is what the next switch has said, and paused what has been heard.
	stopped, paused bool
	listed          bool
	backlog         *backlog
}

type laneKey struct {
	out  *Port
	left uint8
}

// lanes is both the data queue of a link and the ingress at its far end.
type lanes struct {
	port  *Port
	all   map[laneKey]*lane
	ready ring.Queue[*lane]
	// backlogs are those of the next switch, shared by all links into it.
	backlogs map[laneKey]*backlog
}

// laneOf returns the lane of a packet that leaves the next switch by out.
func (l *lanes) laneOf(p *Packet, out *Port) *lane {
	key := laneKey{out, p.hopsLeftNext}
	q := l.all[key]
	if q == nil {
		if l.backlogs[key] == nil {
			l.backlogs[key] = new(backlog)
		}
		q = &lane{owner: l, backlog: l.backlogs[key]}
		l.all[key] = q
	}
	return q
}

func (l *lanes) push(p *Packet) {
	next := l.port.peer.node
	p.via, p.hopsLeftNext = next.net.cfg.Routing(next, p), 0
	for out := p.via; out != nil && !out.toHost; out = out.peer.node.hash(p.From, p.To, 0) {
		p.hopsLeftNext++
	}
	q := l.laneOf(p, p.via)
	q.push(p)
	q.list()
}

func (q *lane) list() {
	if !q.listed && !q.paused && q.head != nil {
		q.listed = true
		q.owner.ready.Push(q)
	}
}

// pop takes from the lanes in turn.
func (l *lanes) pop() *Packet {
	for l.ready.Len() > 0 {
		q := l.ready.Pop()
		q.listed = false
		if !q.paused {
			p := q.pop()
			q.list()
			return p
		}
	}
	return nil
}

// resumeAt keeps an output busy until the traffic that it resumes can arrive.
func (l *lanes) resumeAt(out *Port) cc.Bytes {
	return max(l.port.link.BDP(), out.link.BDP()) + gapFrames*out.node.net.cfg.Frame
}

func (l *lanes) admit(p *Packet, out *Port) bool {
	in := l.port.peer
	if !in.hold(p) {
		return false
	}
	q := l.laneOf(p, out)
	p.hopsLeft = p.hopsLeftNext
	q.backlog.bytes += p.size()
	if q.backlog.bytes > 2*l.resumeAt(out) && !q.stopped {
		q.backlog.paused = append(q.backlog.paused, q)
		in.part.counters.Pauses++
		q.tell(true)
	}
	out.enqueue(p)
	return true
}

func (l *lanes) release(p *Packet, out *Port) {
	l.port.peer.letGo(p)
	b := l.backlogs[laneKey{out, p.hopsLeft}]
	b.bytes -= p.size()
	if b.bytes <= l.resumeAt(out) {
		for _, q := range b.paused {
			q.tell(false)
		}
		b.paused = b.paused[:0]
	}
}

// tell sends the lane a pause, or the end of one.
func (q *lane) tell(stop bool) {
	q.stopped = stop
	q.owner.port.peer.signal(Func(func() {
		q.paused = stop
		q.list()
		q.owner.port.wake()
	}))
}

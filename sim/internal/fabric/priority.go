package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// MaxPriorities is Ethernet's number.
const MaxPriorities = 8

// byPriority has a fifo for each priority, and serves them in turn.
type byPriority struct {
	fifos []fifo
	turn  int
}

func (q *byPriority) of(p *Packet) int { return int(p.From) % len(q.fifos) }

func (q *byPriority) push(p *Packet) { q.fifos[q.of(p)].push(p) }

// popIf takes the first packet that may leave.
func (q *byPriority) popIf(may func(priority int, p *Packet) bool) *Packet {
	for range q.fifos {
		q.turn = (q.turn + 1) % len(q.fifos)
		if f := &q.fifos[q.turn]; f.head != nil && may(q.turn, f.head) {
			return f.pop()
		}
	}
	return nil
}

// A pausable is the queue of a link whose priorities PFC stops one by one.
type pausable struct {
	byPriority
	paused [MaxPriorities]bool
}

func (q *pausable) pop() *Packet {
	return q.popIf(func(priority int, _ *Packet) bool { return !q.paused[priority] })
}

// A priorityInput is the ingress of such a link. Each priority has its own headroom, and an
// equal part of the threshold.
type priorityInput struct {
	pfcInput
	sender  *pausable
	count   int
	held    [MaxPriorities]cc.Bytes
	pausing [MaxPriorities]bool
}

func pauseEachPriority(in pfcInput) {
	count := in.port.node.net.cfg.Priorities
	sender := &pausable{byPriority: byPriority{fifos: make([]fifo, count)}}
	in.port.ingress, in.port.peer.queue = &priorityInput{pfcInput: in, sender: sender, count: count}, sender
}

func (in *priorityInput) admit(p *Packet, out *Port) bool {
	i, ok := int(p.From)%in.count, in.port.hold(p)
	if ok {
		in.held[i] += p.size()
	}
	if !in.pausing[i] && in.held[i] > in.share()+gapFrames*in.port.node.net.cfg.Frame {
		in.port.part.counters.Pauses++
		in.tell(i, true)
	}
	if ok {
		out.enqueue(p)
	}
	return ok
}

func (in *priorityInput) release(p *Packet, _ *Port) {
	i := int(p.From) % in.count
	in.port.letGo(p)
	in.held[i] -= p.size()
	if in.pausing[i] && in.held[i] <= in.share() {
		in.tell(i, false)
	}
}

func (in *priorityInput) share() cc.Bytes { return in.threshold() / cc.Bytes(in.count) }

func (in *priorityInput) tell(priority int, stop bool) {
	in.pausing[priority] = stop
	in.port.signal(Func(func() {
		in.sender.paused[priority] = stop
		in.port.peer.wake()
	}))
}

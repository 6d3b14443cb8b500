package sim

import (
	"math"
	"math/bits"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

const (
	// The largest message takes ticksPerMessage when it is alone. Rates are shared out anew at most once in ticksPerShare.
	ticksPerMessage, ticksPerShare = 64, 4
	// ranksTogether is how many are fetched from memory at a time.
	ranksTogether = 32
)

// A fluidTree runs the first batches of a tree's schedule in the flow model. Its times are in nanoseconds.
//
// Events in order of time would each wait for another part of memory. So time passes in short ticks, and
// in each the ranks take their own events in turn. Those keep their exact times. Only the crowd that a
// message finds on a link may be out by a tick.
type fluidTree struct {
	*allocator
	w     *world
	table *timetable
	// streams has each rank's to its partner at each level. Level 0 is within a pair.
	streams [][]stream
	ranks   []treeRank
	// due has the time of each rank's next event, and next is no later than any of those.
	due              []float64
	next, tickLength float64
	// Each rank has so many steps. received counts those of all ranks.
	steps, received int
	// endedAt has the time at which the last rank left each batch.
	endedAt []float64
	// busy is where tick lists the ranks that have events, and sending where rebalance lists the streams.
	busy    []int
	sending []*stream
}

type treeRank struct {
	// sent and received count steps, and receivedAt is the time of the last.
	sent, received int
	receivedAt     float64
	// awaits says, for each step of the window, whether it has a receive.
	awaits [segmentsInFlight]bool
	// outgoing are in the order of their steps.
	outgoing []treeMessage
	incoming []landing
}

// A treeMessage will have left at end, which is infinite while it waits for another on its stream.
type treeMessage struct {
	stream   *stream
	step, to int32
	size     int64
	end      float64
}

// A landing is when the message of a step arrives.
type landing struct {
	step int
	at   float64
}

func (w *world) newFluidTree(table *timetable, batches int) *fluidTree {
	count := w.cfg.Hosts
	t := &fluidTree{
		allocator: &w.model.(*fluid).allocator, w: w, table: table, streams: make([][]stream, bits.Len(uint(count))),
		ranks: make([]treeRank, count), due: make([]float64, count), steps: batches * table.stages * table.Window, endedAt: make([]float64, batches),
	}
	t.connect()
	room := 2 * table.Window
	outgoing, incoming := make([]treeMessage, count*room), make([]landing, count*room)
	for i := range t.ranks {
		t.ranks[i].outgoing, t.ranks[i].incoming = outgoing[i*room:][:0:room], incoming[i*room:][:0:room]
		t.send(i)
	}
	t.rebalance(0)
	return t
}

// connect makes the streams, and sets the length of a tick.
func (t *fluidTree) connect() {
	hosts := t.w.placeRanks()
	for stage := range t.table.stages {
		for from, host := range hosts {
			step := t.table.Step(from, stage*t.table.Window)
			if step.To == schedule.None {
				continue
			}
			level := t.level(from, step.To)
			if t.streams[level] == nil {
				t.streams[level] = make([]stream, len(hosts))
			}
			s, size := &t.streams[level][from], bytesOf(step.Send)
			if s.path == nil {
				*s = t.w.newStream(host, hosts[step.To], t.w.pairPort(from, step.To), size)
			}
			t.tickLength = max(t.tickLength, (float64(size)/t.rates[s.path[0]]+s.latency)/ticksPerMessage)
		}
	}
}

func (t *fluidTree) level(from, to int) int {
	return bits.Len(uint(schedule.Leaf(len(t.ranks), from) ^ schedule.Leaf(len(t.ranks), to)))
}

func (t *fluidTree) tick() {
	end, next := t.next+t.tickLength, math.Inf(1)
	t.busy = t.busy[:0]
	for rank, due := range t.due {
		if due <= end {
			t.busy = append(t.busy, rank)
		} else if due < next {
			next = due
		}
	}
	t.next = next
	for ranks := range slices.Chunk(t.busy, ranksTogether) {
		t.warm(ranks, end)
		for _, rank := range ranks {
			t.run(rank, end)
		}
	}
	if at := max(t.reshareAt, t.sharedAt+ticksPerShare*t.tickLength, end); at <= max(t.next, end) && t.active > 0 {
		t.rebalance(at)
	}
}

// warm fetches what these ranks' events will use. Each loop follows the pointers that the one before has fetched.
func (t *fluidTree) warm(ranks []int, until float64) {
	for _, rank := range ranks {
		heap.PrefetchAll(&t.ranks[rank])
	}
	for _, rank := range ranks {
		r := &t.ranks[rank]
		heap.PrefetchAll((*[2]treeMessage)(r.outgoing[:2]))
		heap.PrefetchAll((*[2]landing)(r.incoming[:2]))
	}
	for _, rank := range ranks {
		for _, m := range t.ranks[rank].outgoing {
			if m.end <= until {
				heap.PrefetchAll(m.stream)
				heap.PrefetchAll(&t.ranks[m.to])
			}
		}
	}
	for _, rank := range ranks {
		for _, m := range t.ranks[rank].outgoing {
			if m.end <= until {
				heap.Prefetch(&m.stream.path[0])
				heap.Prefetch(&t.ranks[m.to].incoming[:1][0])
			}
		}
	}
}

// run takes a rank's events up to a time.
func (t *fluidTree) run(rank int, until float64) {
	for r := &t.ranks[rank]; ; {
		leaving, leftAt := r.nextToLeave()
		coming, cameAt := t.nextToCome(r)
		switch {
		case min(leftAt, cameAt) > until:
			t.due[rank] = min(leftAt, cameAt)
			t.next = min(t.next, t.due[rank])
			return
		case leftAt <= cameAt:
			t.left(r, leaving)
		default:
			t.receive(r, coming, cameAt)
			t.send(rank)
		}
	}
}

func (r *treeRank) nextToLeave() (index int, at float64) {
	at = math.Inf(1)
	for i := range r.outgoing {
		if end := r.outgoing[i].end; end < at {
			index, at = i, end
		}
	}
	return index, at
}

// nextToCome returns when the rank's next step is received, and the index of its landing, or -1.
func (t *fluidTree) nextToCome(r *treeRank) (index int, at float64) {
	if r.received < t.steps && !r.awaits[r.received%segmentsInFlight] {
		return -1, r.receivedAt
	}
	for i, l := range r.incoming {
		if l.step == r.received {
			return i, max(l.at, r.receivedAt)
		}
	}
	return -1, math.Inf(1)
}

func (t *fluidTree) receive(r *treeRank, index int, at float64) {
	if index >= 0 {
		last := len(r.incoming) - 1
		r.incoming[index], r.incoming = r.incoming[last], r.incoming[:last]
	}
	batch := r.received / (t.table.stages * t.table.Window)
	t.endedAt[batch] = max(t.endedAt[batch], at)
	r.receivedAt = at
	r.received++
	t.received++
}

// send starts the steps that the schedule's rules allow.
func (t *fluidTree) send(rank int) {
	for r := &t.ranks[rank]; r.sent < min(r.received+t.table.Window, t.steps); r.sent++ {
		step := t.table.Step(rank, r.sent)
		r.awaits[r.sent%segmentsInFlight] = step.From != schedule.None
		if step.To == schedule.None {
			continue
		}
		m := treeMessage{&t.streams[t.level(rank, step.To)][rank], int32(r.sent), int32(step.To), bytesOf(step.Send), math.Inf(1)}
		if s := m.stream; r.firstOn(s) == nil {
			s.carry(t.w.cfg.MTU, m.size)
			t.join(s, r.receivedAt)
			m.end = r.receivedAt + float64(m.size)/s.rate
		}
		r.outgoing = append(r.outgoing, m)
	}
}

func (r *treeRank) firstOn(s *stream) *treeMessage {
	for i := range r.outgoing {
		if r.outgoing[i].stream == s {
			return &r.outgoing[i]
		}
	}
	return nil
}

// left is told that a message has all left. The next one on its stream keeps its rate.
func (t *fluidTree) left(r *treeRank, index int) {
	m := r.outgoing[index]
	r.outgoing = slices.Delete(r.outgoing, index, index+1)
	s, to, at := m.stream, &t.ranks[m.to], m.end+m.stream.latency
	to.incoming = append(to.incoming, landing{int(m.step), at})
	if int(m.step) == to.received {
		t.due[m.to], t.next = min(t.due[m.to], at), min(t.next, at)
	}
	if next := r.firstOn(s); next != nil {
		s.carry(t.w.cfg.MTU, next.size)
		next.end = m.end + float64(next.size)/s.rate
	} else {
		t.leave(s, m.end)
	}
}

// rebalance shares the links out anew. Meanwhile each message's end holds the bytes that it has yet to send.
func (t *fluidTree) rebalance(now float64) {
	t.sending = t.sending[:0]
	for m := range t.underWay {
		t.sending, m.end = append(t.sending, m.stream), (m.end-now)*m.stream.rate
	}
	t.reshare(t.sending, now)
	for m, rank := range t.underWay {
		m.end = now + m.end/m.stream.rate
		t.due[rank], t.next = min(t.due[rank], m.end), min(t.next, m.end)
	}
}

// underWay yields the messages that are leaving, with their ranks.
func (t *fluidTree) underWay(yield func(*treeMessage, int) bool) {
	for rank := range t.ranks {
		for i := range t.ranks[rank].outgoing {
			if m := &t.ranks[rank].outgoing[i]; !math.IsInf(m.end, 1) && !yield(m, rank) {
				return
			}
		}
	}
}

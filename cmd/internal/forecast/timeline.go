package forecast

import (
	"container/heap"
	"fmt"
	"math"
	"slices"
)

// A Cluster is what a step runs on. Its times are in microseconds.
type Cluster struct {
	// Flops and Memory are what a GPU sustains in a second, in operations and in bytes.
	Flops, Memory float64
	// A server has GPUs consecutive ranks. Groups within one take Inside, and all others Network.
	GPUs            int
	Inside, Network Cost
}

// A Cost is that of a message: Alpha, and Beta for each byte.
type Cost struct {
	Alpha float64 `json:"alpha_us"`
	Beta  float64 `json:"beta_us_per_byte"`
}

// A ring cuts what it passes on in a step into segments, and has several under way.
const segment, inFlight = 256 << 10, 4

// turns is how many times in a row a step of so many bytes waits for a message, and that message's size.
func turns(bytes float64) (count, size float64) {
	segments := max(math.Ceil(bytes/segment), 1)
	count = math.Ceil(segments / inFlight)
	return count, bytes / (count * min(segments, inFlight))
}

// time is that of a ring, or for all-to-all of as many exchanges.
func (c Cost) time(kind Kind, ranks int, bytes float64) float64 {
	steps := float64(ranks - 1)
	switch kind {
	case Send:
		return c.Alpha + bytes*c.Beta
	case AllReduce:
		steps *= 2
	}
	bytes /= float64(ranks)
	count, size := turns(bytes)
	return steps * max(bytes*c.Beta, count*(c.Alpha+size*c.Beta))
}

func (c *Cluster) time(op *Operator) float64 {
	switch m := op.members; {
	case op.Kind == Compute:
		return max(op.Time, 1e6*op.Flops/c.Flops, 1e6*op.Memory/c.Memory)
	case m.first/c.GPUs == m.last/c.GPUs:
		return c.Inside.time(op.Kind, m.size, op.Bytes)
	}
	return c.Network.time(op.Kind, op.members.size, op.Bytes)
}

// A Timeline is one step.
type Timeline struct {
	// Step is how long it takes. Compute and Network are the mean times for which a rank's two streams are busy.
	Step    float64 `json:"step_us"`
	Compute float64 `json:"compute_us"`
	Network float64 `json:"network_us"`
	// Idle is the share of the step in which a rank does not compute.
	Idle      float64 `json:"idle_share"`
	Operators int     `json:"operators"`

	spans []span
}

// A stream runs one operator at a time. Each rank has two.
type stream struct {
	rank    int
	network bool
}

type span struct {
	stream
	op         *Operator
	start, end float64
}

// Run gives each stream its operators in the order in which their inputs are ready.
func (c *Cluster) Run(g *Graph) (*Timeline, error) {
	ops := g.Operators
	missing, followers := make([]int, len(ops)), make([][]int, len(ops))
	ready := &readyHeap{at: make([]float64, len(ops))}
	for i, op := range ops {
		missing[i] = len(op.inputs)
		for _, input := range op.inputs {
			followers[input] = append(followers[input], i)
		}
		if missing[i] == 0 {
			heap.Push(ready, i)
		}
	}
	t, free := &Timeline{Operators: len(ops)}, map[stream]float64{}
	for ready.Len() > 0 {
		i := heap.Pop(ready).(int)
		end := t.place(&ops[i], ready.at[i], c.time(&ops[i]), free)
		for _, next := range followers[i] {
			ready.at[next] = max(ready.at[next], end)
			missing[next]--
			if missing[next] == 0 {
				heap.Push(ready, next)
			}
		}
	}
	if i := slices.IndexFunc(missing, func(n int) bool { return n > 0 }); i >= 0 {
		return nil, fmt.Errorf("operator %.40q can never start, since some of those before it wait for each other; break that cycle", ops[i].Name)
	}
	ranks := float64(len(t.ranks()))
	t.Compute, t.Network = t.Compute/ranks, t.Network/ranks
	if t.Step > 0 {
		t.Idle = max(1-t.Compute/t.Step, 0)
	}
	return t, nil
}

// place returns when the operator has ended at all its ranks. Those of a collective start together.
func (t *Timeline) place(op *Operator, start, length float64, free map[stream]float64) (end float64) {
	ranks, network, busy := op.Ranks, op.Kind != Compute, &t.Compute
	if op.Kind == Send {
		ranks = ranks[:1]
	}
	if network {
		busy = &t.Network
		for _, rank := range ranks {
			start = max(start, free[stream{rank, true}])
		}
	}
	for _, rank := range ranks {
		s := stream{rank, network}
		own := max(start, free[s])
		free[s], end = own+length, max(end, own+length)
		t.spans = append(t.spans, span{s, op, own, own + length})
		*busy += length
	}
	t.Step = max(t.Step, end)
	return end
}

// ranks lists those that have an operator.
func (t *Timeline) ranks() (ranks []int) {
	for _, s := range t.spans {
		ranks = append(ranks, s.rank)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// A readyHeap has operators by when their inputs were ready, and then in the graph's order.
type readyHeap struct {
	operators []int
	at        []float64
}

func (h *readyHeap) Len() int      { return len(h.operators) }
func (h *readyHeap) Swap(i, j int) { h.operators[i], h.operators[j] = h.operators[j], h.operators[i] }
func (h *readyHeap) Push(i any)    { h.operators = append(h.operators, i.(int)) }

func (h *readyHeap) Less(i, j int) bool {
	a, b := h.operators[i], h.operators[j]
	return h.at[a] < h.at[b] || h.at[a] == h.at[b] && a < b
}

func (h *readyHeap) Pop() any {
	last := h.operators[len(h.operators)-1]
	h.operators = h.operators[:len(h.operators)-1]
	return last
}

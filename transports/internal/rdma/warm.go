package rdma

import "github.com/verbatim-rpc/verbatim/internal/heap"

// ListLines adds the memory of the adapter that each of a simulated host's turns uses.
func (a *Adapter) ListLines(lines *heap.Lines) {
	lines.Add(a)
	queues := a.queues.Load()
	lines.Add(queues)
	for _, q := range *queues {
		lines.Add(q)
	}
}

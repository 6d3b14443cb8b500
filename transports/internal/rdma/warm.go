package rdma

import "github.com/verbatim-rpc/verbatim/internal/heap"

// ListLines adds the memory that each turn of a simulated host uses. The device must be soft.
func (a *Adapter) ListLines(lines *heap.Lines) {
	lines.Add(a)
	queues := a.queues.Load()
	lines.Add(queues)
	for _, q := range *queues {
		lines.Add(q)
	}
	a.soft.ListLines(lines)
}

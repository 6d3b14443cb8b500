package softroce

import (
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A completionQueue cannot overflow: a work request keeps its slot until it has
// been polled, so the queue pairs' depths bound it.
type completionQueue struct {
	device  *Device
	entries ring.Queue[completion]
}

type completion struct {
	verbs.Completion
	// Polling it takes count from *slots.
	slots *int
	count int
}

func (cq *completionQueue) Poll(out []verbs.Completion) (int, error) {
	n := min(len(out), cq.entries.Len())
	for i := range n {
		c := cq.entries.At(0)
		*c.slots -= c.count
		out[i], c.slots = c.Completion, nil
		cq.entries.Skip()
	}
	return n, nil
}

func (cq *completionQueue) Close() error { return nil }

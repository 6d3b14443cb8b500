package fabric

import "github.com/verbatim-rpc/verbatim/internal/heap"

// A large network does not fit in the processor's cache. So a partition asks for its ports at a
// window's start, and for each packet shortly before it arrives.

const (
	// warmPorts is how many ports there may be for each event, for it to pay to fetch them all.
	warmPorts = 8
	// warmTogether is how many packets are fetched at a time, so that the searches for their pages overlap.
	warmTogether = 32
)

// warmNext fetches the packets that are due after the first warmTogether events.
func warmNext(due []timedEvent) {
	for _, e := range due[min(warmTogether, len(due)):min(2*warmTogether, len(due))] {
		switch p := e.event.(type) {
		case *arrival:
			heap.Prefetch(p)
		case *delivery:
			heap.PrefetchAll(p)
		}
	}
}

func (p *Partition) warmPorts(events int) {
	if events*warmPorts < len(p.ports) {
		return
	}
	for _, port := range p.ports {
		heap.PrefetchAll(port)
	}
	for _, port := range p.ports {
		if port.plain.head != nil && !port.paused {
			heap.Prefetch(port.plain.head)
		}
	}
}

package softroce

import "github.com/verbatim-rpc/verbatim/internal/heap"

// Warm brings what the queue pairs' next packets will use into the processor's cache. It is for a
// simulator, whose one thread comes to each of thousands of devices in turn.
func (d *Device) Warm() {
	// Of many queue pairs, most are not about to be used.
	var few [12]*queuePair
	if d.qps.Len() > len(few) {
		return
	}
	// Each loop follows the pointers that the one before has fetched.
	qps := few[:0]
	for qp := range d.qps.Recent() {
		heap.PrefetchAll(qp)
		qps = append(qps, qp)
	}
	for _, qp := range qps {
		if qp.rc != nil {
			heap.PrefetchAll(qp.rc)
		}
		if qp.sends.Len() > 0 {
			heap.PrefetchAll(qp.sends.At(0))
		} else if qp.recvs.Len() > 0 {
			heap.PrefetchAll(qp.recvs.At(0))
		}
	}
	for _, qp := range qps {
		if qp.rc != nil {
			heap.Prefetch(qp.rc.route)
		}
	}
	for _, qp := range qps {
		if qp.rc != nil {
			heap.PrefetchAll(qp.rc.route.peer)
		}
	}
}

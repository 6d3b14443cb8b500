package softroce

import "github.com/verbatim-rpc/verbatim/internal/heap"

// Warm brings what the device's next packets will use into the processor's cache. It is for a
// simulator, whose one thread comes to each of thousands of devices in turn.
func (d *Device) Warm() {
	// Of many queue pairs, most are not about to be used.
	const few = 6
	heap.Touch(&d.wire)
	heap.Touch(&d.posted)
	heap.Touch(&d.qps)
	heap.Touch(&d.out)
	heap.Touch(&d.in)
	if d.qps.Len() > few {
		return
	}
	for qp := range d.qps.Recent() {
		heap.Touch(qp)
	}
	for qp := range d.qps.Recent() {
		if qp.rc != nil {
			heap.Touch(qp.rc)
		}
	}
	for qp := range d.qps.Recent() {
		if qp.rc != nil {
			heap.Touch(qp.rc.route)
		}
		if qp.sends.Len() > 0 {
			heap.Touch(qp.sends.At(0))
		} else if qp.recvs.Len() > 0 {
			heap.Touch(qp.recvs.At(0))
		}
	}
}

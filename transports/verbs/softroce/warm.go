package softroce

import "github.com/verbatim-rpc/verbatim/internal/heap"

// ListLines adds the memory that the device's next packets will use. It is for a
// simulator, whose one thread comes to each of thousands of devices in turn.
func (d *Device) ListLines(lines *heap.Lines) {
	// Of many queue pairs, most are not about to be used.
	const few = 16
	lines.Add(d)
	if d.qps.Len() > few {
		return
	}
	for qp := range d.qps.Recent() {
		lines.Add(qp)
		if qp.rc != nil {
			lines.Add(qp.rc)
			lines.Add(qp.rc.route)
			lines.Add(qp.rc.route.peer)
		}
		if qp.sends.Len() > 0 {
			lines.Add(qp.sends.At(0))
		} else if qp.recvs.Len() > 0 {
			lines.Add(qp.recvs.At(0))
		}
	}
}

package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// Offer takes over a data packet of a service class, and discards it if limit bytes or more wait
// in its lane. Packets of Send have the class of their host, and hosts have the classes in turn.
func (h *Host) Offer(p *Packet, class int, limit cc.Bytes) {
	port := h.port
	if out, ok := port.queue.(*laneOutput); ok {
		if b := out.ownBuffer(p, class); b.held < limit {
			port.queued += p.size()
			out.add(b, p)
			port.wake()
			return
		}
	} else if h.backlog(p) < limit {
		h.Send(p)
		return
	}
	port.part.pool.put(p)
}

// backlog counts what waits in a host's adapter too, where nothing holds the host back.
func (h *Host) backlog(p *Packet) cc.Bytes {
	waiting := h.port.queued
	if _, adapter := h.Downlink().ingress.(unlimited); adapter {
		for _, out := range h.Downlink().node.toward(p.To) {
			waiting += out.queued
		}
	}
	return waiting
}

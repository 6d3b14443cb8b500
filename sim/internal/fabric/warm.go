package fabric

// warm reads what a crowd of events is about to use. A large network does not fit in
// the processor's cache, and these short loops let it wait for many misses at once.
func warm(events []Event) (sum int) {
	const crowd = 4
	if len(events) < crowd {
		return 0
	}
	for _, e := range events {
		switch e := e.(type) {
		case *arrival:
			sum += len(e.Data)
		case *turn:
			sum += (*Port)(e).warm()
		}
	}
	for _, e := range events {
		switch e := e.(type) {
		case *arrival:
			sum += e.in.warm()
		case *turn:
			if p := e.plain.head; p != nil {
				sum += len(p.Data)
			}
		}
	}
	for _, e := range events {
		a, ok := e.(*arrival)
		switch {
		case !ok || len(a.Data) == 0:
		case a.in.host != nil:
			sum += int(a.Data[0]) + int(a.Data[len(a.Data)-1]) + int(a.in.host.address)
		case a.To >= 0 && a.in.net.cfg.Routing == ECMP:
			if out := a.in.node.route((*Packet)(a), ECMP); out != nil {
				sum += out.warm()
			}
		}
	}
	return sum
}

// warm reads each cache line of the port.
func (p *Port) warm() int { return int(p.input.held+p.queued+p.sent) + int(p.link.Delay) }

package cc

func init() { Register(Algorithm{Name: "dctcp", Needs: SignalECN, New: newDCTCP}) }

// dctcp cuts the window in proportion to the share of bytes that switches mark.
type dctcp struct {
	window

	// alpha is the marked share, averaged over rounds with gain g.
	alpha, g float64
	// What this round delivered, and how much of it was marked.
	acked, marked Bytes
	// The step after a mark is the published packet, since marks cut gently and
	// flows converge too slowly on less. After a loss it is the window's own.
	markStep, lossStep packets
}

func newDCTCP(path Path, params Params) (Controller, error) {
	d := &dctcp{window: newWindow(path), alpha: 1, g: 1.0 / 16}
	err := d.configure("dctcp", params,
		fractionParam("g", &d.g, 0.0001, 1),
		fractionParam("initial_alpha", &d.alpha, 0, 1),
	)
	if err != nil {
		return nil, err
	}
	d.markStep, d.lossStep = orDerived(d.step, 1), d.step
	return d, nil
}

func (d *dctcp) OnAck(a Ack) {
	d.acked += a.Bytes
	d.marked += a.Marked
	if d.measure(&a) && d.acked > 0 {
		d.alpha = blend(d.alpha, float64(d.marked)/float64(d.acked), d.g)
		d.acked, d.marked = 0, 0
	}
	d.queue.judge(&a, d.path.tolerable())
	if a.Marked == 0 {
		d.grow(&a)
	} else if d.size > 1 {
		// Only loss goes below one packet. Marks would starve the flows that they
		// pushed there first, whose alpha stays near 1.
		d.cut(a.Now, a.SentAt, min(d.alpha/2, float64(1-1/d.size)))
		d.step = d.markStep
	}
}

func (d *dctcp) OnCongestion(s Signal) {
	d.onLoss(&s)
	if d.cutAt == s.Now && s.Kind != CNP {
		d.step = d.lossStep
	}
}

func (d *dctcp) Limit(Time) (Bytes, Rate) { return d.limit() }

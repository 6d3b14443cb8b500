package cc

func init() { Register(Algorithm{Name: "pcrp", Needs: SignalGrants, New: newPCRP}) }

// pcrp leaves congestion to the receiver, which grants messages chain by chain after their
// first, the shortest first. Its own window only backs away from loss.
type pcrp struct{ window }

func newPCRP(path Path, params Params) (Controller, error) {
	p, r := &pcrp{newWindow(path)}, newReservation(path)
	if err := p.configure("pcrp", params, r.params(path.MTU)...); err != nil {
		return nil, err
	}
	reserved := r.around(p, path.MTU, p.hostDelay())
	reserved.Granting = ShortestFirst
	return reserved, nil
}

func (p *pcrp) OnAck(a Ack) {
	p.measure(&a)
	p.queue.judge(&a, reservedDelay(&p.path))
	p.grow(&a)
}

func (p *pcrp) OnCongestion(s Signal)    { p.onLoss(&s) }
func (p *pcrp) Limit(Time) (Bytes, Rate) { return p.limit() }

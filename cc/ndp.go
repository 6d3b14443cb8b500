package cc

import "time"

func init() { Register(Algorithm{Name: "ndp", Needs: SignalGrants, New: newNDP}) }

// ndp sends its first window at once, over all its paths in turn, and then a packet for each of the
// receiver's pulls. A trim is no reason to slow down, so its own window only backs away from loss.
type ndp struct {
	window
	spread
}

func newNDP(path Path, params Params) (Controller, error) {
	n, r := &ndp{newWindow(path), spread{paths: derived}}, &Reserved{Granting: Pulls}
	if err := n.configure("ndp", params, n.param(256), rateParam("line_rate", &r.Rate)); err != nil {
		return nil, err
	}
	r.Controller, r.Speculative, r.Delay = n, max(n.size, 1).bytes(path.MTU), n.hostDelay()
	return r, nil
}

func (n *ndp) OnAck(a Ack) {
	n.measure(&a)
	a.Limited = false // so it regains its first window, and no more
	n.grow(&a)
}

func (n *ndp) OnCongestion(s Signal) {
	if s.Kind != Trim {
		n.onLoss(&s)
	}
}

func (n *ndp) Limit(Time) (Bytes, Rate)      { return n.limit() }
func (n *ndp) Steer() uint8                  { return n.next() }
func (*ndp) OnDelivery(uint8, time.Duration) {}

package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Pacer spaces packets at a rate. The zero value holds nothing back.
type Pacer struct {
	rate    cc.Rate
	readyAt cc.Time
}

// SetRate changes the rate, also for the wait that is under way.
func (p *Pacer) SetRate(now cc.Time, rate cc.Rate) {
	switch {
	case !(rate > 0): // NaN too
		*p = Pacer{}
		return
	case p.readyAt > now && rate != p.rate:
		p.readyAt = now.Add(rate.TimeFor(p.rate.BytesIn(p.readyAt.Sub(now))))
	}
	p.rate = rate
}

// ReadyAt is when the next packet may leave.
func (p *Pacer) ReadyAt() cc.Time { return p.readyAt }

// Charge records that n bytes left.
func (p *Pacer) Charge(now cc.Time, n cc.Bytes) { p.charge(now, n, Software.PacerSlack) }

func (p *Pacer) charge(now cc.Time, n cc.Bytes, slack time.Duration) {
	if p.rate != cc.Unpaced {
		p.readyAt = max(p.readyAt, now.Add(-slack)).Add(p.rate.TimeFor(n))
	}
}

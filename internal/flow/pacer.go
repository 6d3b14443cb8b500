package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// pacerSlack is how far a pacer may fall behind and then catch up. Timers fire
// about this late, and without it they would lower the rate.
const pacerSlack = 100 * time.Microsecond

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
func (p *Pacer) Charge(now cc.Time, n cc.Bytes) {
	if p.rate != cc.Unpaced {
		p.readyAt = max(p.readyAt, now.Add(-pacerSlack)).Add(p.rate.TimeFor(n))
	}
}

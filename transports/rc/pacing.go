package rc

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
)

// pacing runs a delay-based controller above hardware, which shows no packets.
// Its unit is the chunk, and its round trip the time from post to completion.
type pacing struct {
	controller cc.Controller
	pacer      flow.Pacer
	inFlight   cc.Bytes
	// limitedAt is when a chunk was last held back.
	limitedAt cc.Time
	stats     cc.Stats
}

// allows reports whether a chunk may be posted and, if not, when to ask again.
func (p *pacing) allows(now cc.Time) (bool, cc.Time) {
	p.stats.Window, p.stats.Rate = p.controller.Limit(now)
	p.pacer.SetRate(now, p.stats.Rate)
	switch {
	case p.inFlight > 0 && p.inFlight >= p.stats.Window:
		p.limitedAt = now
		return false, cc.Never
	case p.pacer.ReadyAt() > now:
		p.limitedAt = now
		return false, p.pacer.ReadyAt()
	}
	return true, cc.Never
}

func (p *pacing) sent(now cc.Time, size int) {
	p.inFlight += cc.Bytes(size)
	p.pacer.Charge(now, cc.Bytes(size))
}

func (p *pacing) delivered(now, sentAt cc.Time, size int) {
	rtt := max(now.Sub(sentAt), 1)
	if p.stats.RTT == 0 {
		p.stats.RTT, p.stats.MinRTT = rtt, rtt
	}
	p.stats.RTT, p.stats.MinRTT = p.stats.RTT+(rtt-p.stats.RTT)/8, min(p.stats.MinRTT, rtt)
	p.controller.OnAck(cc.Ack{
		Now: now, SentAt: sentAt, RTT: rtt, Bytes: cc.Bytes(size), InFlight: p.inFlight, Limited: p.limitedAt >= sentAt,
	})
	p.inFlight -= cc.Bytes(size)
}

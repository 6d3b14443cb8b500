package cctest

import (
	"fmt"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
)

const chunkSize = 64 << 10

// A chunkFlow paces chunks over a NIC's queue pair, which shows only how long
// each took to complete.
type chunkFlow struct {
	controller          cc.Controller
	pacer               flow.Pacer
	inFlight, delivered cc.Bytes
}

type chunk struct {
	flow           *chunkFlow
	sentAt, doneAt cc.Time
}

// shareLink runs two flows over a lossless link. The second starts after one
// period, and what they deliver counts in the third.
func shareLink(controller string, rate cc.Rate, period time.Duration) (first, second cc.Rate) {
	const baseRTT = 10 * us
	path := cc.Path{MTU: chunkSize, RTT: 100 * us, MaxWindow: 16 << 20}
	var flows [2]chunkFlow
	for i := range flows {
		flows[i].controller = must(must(cc.Lookup(controller)).New(path, nil))
	}
	var link []chunk
	var busyUntil cc.Time
	for now, end := cc.Time(0), cc.Time(3*period); now < end; {
		for ; len(link) > 0 && link[0].doneAt <= now; link = link[1:] {
			c, f := link[0], link[0].flow
			f.controller.OnAck(cc.Ack{
				Now: now, SentAt: c.sentAt, RTT: now.Sub(c.sentAt), Bytes: chunkSize, InFlight: f.inFlight, Limited: true,
			})
			f.inFlight -= chunkSize
			if now >= cc.Time(2*period) {
				f.delivered += chunkSize
			}
		}
		next := end
		for i := range min(len(flows), 1+int(now/cc.Time(period))) {
			f := &flows[i]
			window, pace := f.controller.Limit(now)
			for f.pacer.SetRate(now, pace); f.inFlight < window; f.inFlight += chunkSize {
				if f.pacer.ReadyAt() > now {
					next = min(next, f.pacer.ReadyAt())
					break
				}
				f.pacer.Charge(now, chunkSize)
				busyUntil = max(busyUntil, now).Add(rate.TimeFor(chunkSize))
				link = append(link, chunk{f, now, busyUntil.Add(baseRTT)})
			}
		}
		now = next
		if len(link) > 0 {
			now = min(now, link[0].doneAt)
		}
	}
	return cc.RateOf(flows[0].delivered, period), cc.RateOf(flows[1].delivered, period)
}

func TestChunksShareALink(t *testing.T) {
	for _, rate := range []cc.Rate{100 * mbps, 10 * gbps, 100 * gbps} {
		t.Run(fmt.Sprint(rate/gbps, "Gbps"), func(t *testing.T) {
			each(t, delayBased, func(t *testing.T, name string) {
				a, b := shareLink(name, rate, rate.TimeFor(20_000*chunkSize))
				if a+b < 0.9*rate || max(a, b) > 1.5*min(a, b) {
					t.Errorf("the flows got %.2f and %.2f of the link; want 0.9 together, within 60:40", a/rate, b/rate)
				}
			})
		})
	}
}

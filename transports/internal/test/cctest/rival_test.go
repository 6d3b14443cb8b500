package cctest

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
)

const tcpLike = "cubic"

func init() {
	cc.Register(cc.Algorithm{Name: tcpLike, New: func(cc.Path, cc.Params) (cc.Controller, error) {
		return &cubic{window: 10, slowStart: true}, nil
	}})
}

// cubic is the controller of RFC 9438, with the segments that TCP has on Ethernet.
type cubic struct {
	window, reno, peak float64
	cutAt              cc.Time
	slowStart          bool
}

const segment, cubicBeta, cubicC = 1448, 0.7, 0.4

func (c *cubic) OnAck(a cc.Ack) {
	acked := float64(a.Bytes) / segment
	if c.slowStart {
		c.window += acked
		return
	}
	t := (a.Now.Sub(c.cutAt) + a.RTT).Seconds() - math.Cbrt(c.peak*(1-cubicBeta)/cubicC)
	target := min(max(c.peak+cubicC*t*t*t, c.window), 1.5*c.window)
	c.reno += 3 * (1 - cubicBeta) / (1 + cubicBeta) * acked / c.window
	c.window = max(c.window+(target-c.window)*acked/c.window, c.reno)
}

func (c *cubic) OnCongestion(s cc.Signal) {
	if s.SentAt >= c.cutAt {
		c.peak, c.window = c.window, max(c.window*cubicBeta, 2)
		c.reno, c.cutAt, c.slowStart = c.window, s.Now, false
	}
}

func (c *cubic) Limit(cc.Time) (cc.Bytes, cc.Rate) { return cc.Bytes(c.window * segment), cc.Unpaced }

// Neither the default nor TCP starves the other, whichever comes first.
func TestDefaultSharesALinkWithCUBIC(t *testing.T) {
	t.Parallel()
	if heap.Poisons {
		t.Skip("the race detector is slow, and one goroutine has no races")
	}
	for _, path := range []struct {
		rate        cc.Rate
		rtt, buffer time.Duration
		rounds      time.Duration
	}{
		{100 * mbps, 100 * us, 20 * ms, 200}, {500 * mbps, 100 * us, 3 * ms, 200}, {100 * mbps, 100 * us, 100 * ms, 40},
		{50 * mbps, 20 * ms, 20 * ms, 200}, {20 * mbps, 40 * ms, 80 * ms, 200},
	} {
		for _, rivals := range [][]string{{cc.Default, tcpLike}, {tcpLike, cc.Default}} {
			t.Run(fmt.Sprintf("%gMbps,rtt=%v,buffer=%v,%s first", path.rate/mbps, path.rtt, path.buffer, rivals[0]), func(t *testing.T) {
				round := path.rtt + path.buffer
				o := scenario{
					bottleneck: vnet.Link{Rate: path.rate, Delay: path.rtt / 4, Queue: path.rate.BytesIn(path.buffer)},
					mtu:        1024, senders: 2, rivals: rivals, stagger: 20 * round, warmUp: 15 * round, measure: path.rounds * round,
				}.run(t, "")
				t.Logf("the first has %.2f", o.first)
				bounds{utilisation: 0.9, imbalance: 3, resent: 0.02}.check(t, o)
			})
		}
	}
}

func TestDefaultKeepsAShortQueueAlone(t *testing.T) {
	t.Parallel()
	for _, rtt := range []time.Duration{100 * us, 20 * ms} {
		s := scenario{
			bottleneck: vnet.Link{Rate: 100 * mbps, Delay: rtt / 4, Queue: 4e6},
			mtu:        1024, senders: 1, warmUp: 500 * ms, measure: 2 * time.Second,
		}
		bounds{utilisation: 0.92, queue: s.bottleneck.Rate.BytesIn(rtt*2/3 + 2*ms)}.check(t, s.run(t, cc.Default))
	}
}

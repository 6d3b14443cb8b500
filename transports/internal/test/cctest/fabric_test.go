package cctest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A recording host gets packets in which its port on the switch has recorded a hop.
type recording struct {
	*vnet.Host
	rate cc.Rate
	sent int64
}

func (r *recording) Receive(now cc.Time) (softroce.Datagrams, bool) {
	d, ok := r.Host.Receive(now)
	r.sent += int64(len(d.Data))
	roce.RecordHop(d.Data, roce.Hop{Time: time.Duration(now), Sent: r.sent, Queue: int64(r.Queue()), Rate: int64(r.rate)})
	return d, ok
}

// A route is one of a sender's ways to the switch. Without a rate it loses everything.
type route struct {
	rate  cc.Rate
	delay time.Duration
}

// A routed wire sends each path by one of its routes.
type routed struct {
	softroce.Wire
	routes    []route
	busyUntil [8]cc.Time
	onTheWay  []routedBatch
}

type routedBatch struct {
	softroce.Batch
	due cc.Time
}

func (w *routed) MaxSegments() int { return 1 }

func (w *routed) Send(now cc.Time, b *softroce.Batch) error {
	i := int(b.Path) % len(w.routes)
	if r := w.routes[i]; r.rate > 0 {
		w.busyUntil[i] = max(w.busyUntil[i], now).Add(r.rate.TimeFor(cc.Bytes(b.Size)))
		held := routedBatch{*b, w.busyUntil[i].Add(r.delay)}
		held.Pieces = [][]byte{b.Join(nil)}
		at, _ := slices.BinarySearchFunc(w.onTheWay, held.due+1, func(b routedBatch, due cc.Time) int { return int(b.due - due) })
		w.onTheWay = slices.Insert(w.onTheWay, at, held)
	}
	return nil
}

func (w *routed) Receive(now cc.Time) (softroce.Datagrams, bool) {
	for ; len(w.onTheWay) > 0 && w.onTheWay[0].due <= now; w.onTheWay = w.onTheWay[1:] {
		must(0, w.Wire.Send(now, &w.onTheWay[0].Batch))
	}
	return w.Wire.Receive(now)
}

func (w *routed) Deadline() cc.Time {
	if len(w.onTheWay) == 0 {
		return w.Wire.Deadline()
	}
	return min(w.onTheWay[0].due, w.Wire.Deadline())
}

func TestHPCCFillsALinkWithoutAQueue(t *testing.T) {
	t.Parallel()
	for name, params := range map[string]cc.Params{
		"defaults":  nil,
		"published": {"line_rate": "10Gbps", "base_rtt": "28us", "ai": "80B"},
	} {
		t.Run(name, func(t *testing.T) {
			s := scenario{
				bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 4e6}, access: 10 * gbps, telemetry: true,
				mtu: 1024, senders: 4, params: params, warmUp: 10 * ms, measure: 10 * ms,
			}
			bounds{utilisation: 0.82, jain: 0.9, queue: 20e3}.check(t, s.run(t, "hpcc"))
		})
	}
}

func TestUDMPTakesThePathsThatWork(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name   string
		routes []route
		want   bounds
	}{
		{"equal", slices.Repeat([]route{{2.5e9 / 8, 0}}, 4), bounds{utilisation: 0.85, resent: 0.001}},
		{"unequal rates", []route{{gbps, 0}, {gbps, 0}, {3 * gbps, 0}, {5 * gbps, 0}}, bounds{utilisation: 0.8, resent: 0.001}},
		{"unequal delays", []route{{4 * gbps, 0}, {4 * gbps, 20 * us}, {4 * gbps, 40 * us}, {4 * gbps, 80 * us}}, bounds{utilisation: 0.85, resent: 0.001}},
		{"one is dead", []route{{}, {4 * gbps, 0}, {4 * gbps, 0}, {4 * gbps, 0}}, bounds{utilisation: 0.6, resent: 0.05}},
	} {
		for _, scheme := range []string{"irn", "dcp"} {
			t.Run(test.name+"/"+scheme, func(t *testing.T) {
				s := scenario{
					bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us}, routes: test.routes, recovery: scheme,
					mtu: 4096, senders: 1, params: cc.Params{"host_delay": "100us"}, warmUp: 10 * ms, measure: 20 * ms,
				}
				test.want.check(t, s.run(t, "udmp"))
			})
		}
	}
}

// However many flows there are, the queue is what one budget leaves beyond the path.
// The measured budget is 125 KB: 1.25 × the 70 µs of set-up, and four packets.
func TestReservationsBoundAnIncast(t *testing.T) {
	t.Parallel()
	for _, controller := range []string{"pcrp", "hncc", "none", "dctcp"} {
		for name, params := range map[string]cc.Params{"measured": {"reserve_delay": "50us"}, "fixed": {"reserve_window": "64KB"}} {
			t.Run(controller+"/"+name, func(t *testing.T) {
				s := scenario{
					bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 200e3}, recovery: "gbn",
					mtu: 4096, senders: 20, params: cc.Params{"reserve": "on"}, warmUp: 2 * ms, measure: 10 * ms,
				}
				maps.Copy(s.params, params)
				want := bounds{utilisation: 0.95, jain: 0.98, queue: 110e3, resent: 0.001}
				if controller == "pcrp" { // it serves the shortest first, and so is fair only over many messages
					long := s
					long.measure *= 5
					bounds{utilisation: want.utilisation, jain: want.jain, queue: want.queue, resent: 2 * want.resent}.check(t, long.run(t, controller))
					want.jain = 0
				}
				want.check(t, s.run(t, controller))
			})
		}
	}
}

package protocoltest

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

var drawnPaths = flag.Int("paths", 0, "how many more paths TestPaths draws from its seed")

const (
	us = time.Microsecond
	ms = time.Millisecond

	mbps cc.Rate = 1e6 / 8
	// usualBacklog is what a socket holds under the limit that Linux has long had.
	usualBacklog = 208 * kib
)

// A route is a path between two hosts, with a bottleneck towards the second.
type route struct {
	rate cc.Rate
	// The round trip is rtt, and up to jitter more in each direction.
	rtt, jitter time.Duration
	// buffer is the bottleneck's, as the time that it takes to empty.
	buffer     time.Duration
	loss, late float64
	// mtu is what set-up finds, by default 1024. narrow, unless 0, is the largest UDP
	// payload from just after that on.
	mtu    cc.Bytes
	narrow int
	// backlog is that of the sockets, by default ample.
	backlog cc.Bytes
	// proxied has set-up measure the round trip to a proxy nearby.
	proxied bool
	scheme  string
}

func (r route) String() string {
	name := fmt.Sprintf("%gMbps,rtt=%v,buffer=%v", r.rate/mbps, r.rtt, r.buffer)
	for _, part := range []struct {
		name  string
		value any
		set   bool
	}{
		{"jitter", r.jitter, r.jitter > 0}, {"loss", r.loss, r.loss > 0}, {"late", r.late, r.late > 0}, {"mtu", r.mtu, r.mtu > 0},
		{"narrow", r.narrow, r.narrow > 0}, {"backlog", r.backlog, r.backlog > 0}, {"proxied", r.proxied, r.proxied}, {"recovery", r.scheme, r.scheme != ""},
	} {
		if part.set {
			name += fmt.Sprintf(",%s=%v", part.name, part.value)
		}
	}
	return name
}

var routes = []route{
	{rate: 10000 * mbps, rtt: 10 * us, buffer: ms, mtu: 4096},
	{rate: 10000 * mbps, rtt: 10 * us, buffer: 100 * us, mtu: 4096, loss: 0.01},
	{rate: 1000 * mbps, rtt: 200 * us, buffer: 5 * ms, backlog: usualBacklog},
	{rate: 400 * mbps, rtt: 200 * us, buffer: 5 * ms, mtu: 4096, narrow: 1472},
	{rate: 200 * mbps, rtt: 100 * us, jitter: 3 * ms, buffer: 20 * ms},
	{rate: 400 * mbps, rtt: 2 * ms, jitter: 3 * ms, buffer: 20 * ms, mtu: 4096, loss: 0.005},
	{rate: 1 * mbps, rtt: 5 * ms, buffer: 100 * ms},
	{rate: 400 * mbps, rtt: 20 * ms, buffer: 20 * ms, mtu: 4096, backlog: usualBacklog},
	{rate: 100 * mbps, rtt: 20 * ms, buffer: 2 * ms, backlog: usualBacklog},
	{rate: 100 * mbps, rtt: 20 * ms, buffer: 20 * ms, loss: 0.02},
	{rate: 100 * mbps, rtt: 20 * ms, buffer: 20 * ms, late: 0.03},
	{rate: 20 * mbps, rtt: 40 * ms, buffer: 40 * ms, narrow: 548},
	{rate: 20 * mbps, rtt: 80 * ms, buffer: 400 * ms, proxied: true, scheme: "gbn"},
	{rate: 20 * mbps, rtt: 80 * ms, jitter: 20 * ms, buffer: 100 * ms, loss: 0.001, proxied: true},
	{rate: 40 * mbps, rtt: 200 * ms, buffer: 100 * ms, mtu: 4096, loss: 0.01, backlog: usualBacklog},
}

// drawRoute returns a path that holds up to 2 MiB.
func drawRoute(random *rand.Rand) route {
	r := route{
		rtt:    oneOf(random, 10*us, 100*us, ms, 5*ms, 20*ms, 80*ms, 200*ms),
		jitter: oneOf(random, 0, 0, 100*us, 3*ms, 10*ms),
		loss:   oneOf(random, 0, 0, 0.001, 0.005, 0.02),
		late:   oneOf(random, 0, 0, 0, 0.01),
		mtu:    oneOf[cc.Bytes](random, 1024, 4096), backlog: oneOf[cc.Bytes](random, 0, usualBacklog),
		proxied: oneOf(random, false, false, true),
	}
	if r.mtu == 4096 && r.loss+r.late < 0.01 { // each fragment has those chances
		r.narrow = oneOf(random, 0, 0, 1472, 1232)
	}
	longest := r.rtt + 2*r.jitter
	r.rate = min(cc.RateOf(oneOf(random, 30*r.mtu, 200*r.mtu, 2*mib), longest), 10000*mbps)
	if r.narrow > 0 || r.jitter > 0 {
		r.rate = min(r.rate, 1000*mbps) // their runs are long
	}
	if r.rtt < ms {
		r.rate = min(r.rate, cc.RateOf(verbs.Window(r.backlog), r.rtt+min(2*r.jitter, ms))) // unpaced, a flow keeps within the socket
	}
	r.rate = cc.Rate(max(int(r.rate/mbps), 1)) * mbps
	r.buffer = max(oneOf(random, longest/4, longest, 4*longest), r.rate.TimeFor(16*r.mtu)).Round(us)
	return r
}

func oneOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// Paths checks that the defaults get 70% of what a path allows, whatever it is like, and
// that under 2% of their packets are resent without need.
func Paths(t *testing.T, p rdma.Protocol) {
	if heap.Poisons {
		t.Skip("the race detector is slow, and one goroutine has no races")
	}
	seed := Seed(t)
	all, random := routes, rand.New(rand.NewPCG(seed, 2))
	for range *drawnPaths {
		all = append(all, drawRoute(random))
	}
	for _, r := range all {
		t.Run(r.String(), func(t *testing.T) {
			share, needless, stats := r.run(t, p, seed)
			t.Logf("%.2f of the path, %.4f needless; %+v", share, needless, stats)
			if share < 0.7 || needless >= 0.02 || stats.RTT < r.rtt {
				t.Fail()
			}
		})
	}
}

// run sends for some hundreds of round trips. It returns the share of the path that the
// second half got, and the share of all packets that were resent although they arrived.
func (r route) run(t *testing.T, p rdma.Protocol, seed uint64) (share, needless float64, stats cc.Stats) {
	w := NewWorld(t, p, netem.Faults{Seed: seed})
	mtu := cmp.Or(r.mtu, 1024)
	back := vnet.Link{Rate: 4 * r.rate, Delay: r.rtt / 4, Jitter: r.jitter, Loss: r.loss, Late: r.late, MTU: r.narrow}
	forth := back
	forth.Rate, forth.Queue = r.rate, r.rate.BytesIn(r.buffer)
	w.hosts[0].SetLink(back)
	w.hosts[1].SetLink(forth)
	w.path = cc.Path{MTU: mtu, RTT: r.rtt + r.jitter + 50*us, MaxWindow: verbs.Window(r.backlog), MaxPaced: verbs.MaxPaced}
	if r.proxied {
		w.path.RTT = 15 * us
	}
	client, server := w.Connect("", nil, r.scheme)

	const rounds = 60
	half := max(rounds*(r.rtt+2*r.jitter), r.rate.TimeFor(2000*mtu))
	if r.narrow > 0 || r.jitter > 0 { // these take timeouts, or some draws, to show
		half = max(half, 200*ms)
	}
	size := min(max(int(r.rate.BytesIn(half))/64, 4*kib), 240*kib)
	server.Endpoint.SetAhead(4 * mib / size) // as package rpc does
	source, sent := NewSource(seed), 0
	send := func() bool {
		for sent-server.received < 8*max(size, int(r.rate.BytesIn(r.rtt+2*r.jitter+r.buffer))) {
			client.SendChunk(source.Body(size)...)
			sent += size
		}
		return false
	}
	w.Run(half, send)
	before := server.received
	w.Run(half, send)
	share = float64(cc.RateOf(cc.Bytes(server.received-before), half)/r.rate) / (1 - r.loss)
	client.Doom()
	stats = client.Link.Stats().Stats
	return share, (float64(stats.Retransmissions) - float64(w.hosts[1].Stats().Dropped)) / float64(stats.Packets), stats
}

// LongNarrowPath checks that set-up's probe crosses such a path, and comes back, in the time that it has.
func LongNarrowPath(t *testing.T, p rdma.Protocol) {
	for _, rtt := range []time.Duration{100 * ms, 600 * ms} {
		w := NewWorld(t, p, netem.Faults{})
		for _, host := range w.hosts {
			host.SetLink(vnet.Link{Rate: 10 * mbps, Delay: rtt / 4, MTU: 548})
		}
		w.path = cc.Path{MTU: 4096, RTT: rtt, MaxWindow: verbs.Window(usualBacklog), MaxPaced: verbs.MaxPaced}
		client, server := w.Connect("", nil, "")
		start := w.Now()
		for _, e := range []*End{client, server} {
			e.Send(make([]byte, rdma.ProbeSize))
			w.Deliver(time.Minute)
		}
		rounds := float64(w.Now().Sub(start)) / float64(rtt)
		t.Logf("at %v it took %.1f round trips", rtt, rounds)
		if rounds > rdma.SoftProbeRTTs {
			t.Fail()
		}
	}
}

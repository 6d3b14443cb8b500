package fabric

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	us    = time.Microsecond
	frame = 1000
	ect0  = 0b10
)

// link carries a frame in 100 ns.
var link = Link{Rate: 1e10, Delay: us}

// A probe sends as fast as its link takes, and records what arrives.
type probe struct {
	net     *Network
	host    *Host
	to      []Address // in turn
	left    int
	port    uint16
	service Service

	order           []int
	arrivals        []cc.Time
	marked, trimmed int
}

func (p *probe) Receive(packet *Packet) {
	if packet.Service == Control {
		p.trimmed++
		return
	}
	if packet.Class == ecnMask {
		p.marked++
	}
	p.order = append(p.order, int(packet.Data[0])<<8|int(packet.Data[1]))
	p.arrivals = append(p.arrivals, p.host.Partition().Now())
}

func (p *probe) Idle() {
	if p.left == 0 {
		return
	}
	p.left--
	packet := p.host.NewPacket()
	packet.To, packet.Class, packet.SourcePort = p.to[p.left%len(p.to)], ect0, p.port
	packet.Data = append(packet.Data, byte(p.left>>8), byte(p.left))
	packet.Size, packet.Service = frame-Overhead, p.service
	p.host.Send(packet)
	p.host.AwaitIdle()
}

func (p *probe) send(packets int, to ...Address) {
	p.left, p.to = packets, to
	p.Idle()
}

// rate is the share of link that arrivals took, from the first to the last.
func (p *probe) rate() float64 {
	n := len(p.arrivals) - 1
	return float64(cc.RateOf(cc.Bytes(n*frame), p.arrivals[n].Sub(p.arrivals[0])) / link.Rate)
}

func build(cfg Config, topology Topology) (*Network, []*probe) {
	cfg.Frame = frame
	if cfg.Buffer == 0 {
		cfg.Buffer = 1 << 30
	}
	cfg.Trim = func(data []byte) ([]byte, bool) { return data[:64], true }
	if cfg.Mode.equip == nil {
		cfg.Mode = Lossy
	}
	if cfg.Routing == nil {
		cfg.Routing = ECMP
	}
	n := New(cfg, topology)
	var probes []*probe
	for _, h := range n.Hosts() {
		p := &probe{net: n, host: h}
		h.Attach(p)
		probes = append(probes, p)
	}
	return n, probes
}

func (n *Network) pass(d time.Duration) { n.RunUntil(n.Now().Add(d)) }

func star(hosts int) Topology { return Star(slices.Repeat([]Link{link}, hosts)...) }

func TestClockAgreesWithSorting(t *testing.T) {
	type firing struct {
		at cc.Time
		id int
	}
	c := clock{calendar: new(calendar)}
	var want, got []firing
	random := rand.New(rand.NewPCG(1, 2))
	var schedule func()
	schedule = func() {
		// Coarse times make ties, within the calendar and across its horizon.
		f := firing{c.Now() + cc.Time(random.IntN(12)*horizon/4+random.IntN(2)), len(want)}
		want = append(want, f)
		c.schedule(f.at, Func(func() {
			got = append(got, firing{c.Now(), f.id})
			if len(want) < 20000 {
				schedule()
			}
		}))
	}
	for range 200 {
		schedule()
	}
	for len(got) < len(want) {
		c.runUntil(c.Now() + 1000)
	}
	slices.SortStableFunc(want, func(a, b firing) int { return int(a.at - b.at) })
	if !slices.Equal(got, want) {
		t.Error("events fired out of order")
	}
}

func TestMailFiresInOrderOfTimeAndThenOfPosting(t *testing.T) {
	type firing struct {
		at cc.Time
		id int
	}
	// Windows are shorter and longer than the horizon, and have too few events to sort or enough.
	for _, delay := range []time.Duration{us, 20 * us} {
		for _, events := range []int{20, 20000} {
			l := Link{Rate: link.Rate, Delay: delay}
			n, _ := build(Config{}, FatTree(6, l, l))
			from, to := n.partitions[0], n.partitions[1]
			var want, got []firing
			random := rand.New(rand.NewPCG(1, 2))
			for id := range events {
				f := firing{n.Now().Add(time.Duration(random.IntN(500)) * delay / 200), id}
				want = append(want, f)
				from.post(to, f.at, Func(func() { got = append(got, firing{to.Now(), id}) }))
			}
			n.pass(3 * delay)
			slices.SortStableFunc(want, func(a, b firing) int { return int(a.at - b.at) })
			if !slices.Equal(got, want) {
				t.Errorf("%d events fired out of order, over links of %v", events, delay)
			}
		}
	}
}

func TestTransitIsWhatATrainTakes(t *testing.T) {
	fast, slow := Link{Rate: 4e10, Delay: 2 * us}, Link{Rate: 5e9, Delay: 50 * us}
	for name, test := range map[string]struct {
		topology    Topology
		hosts, hops int
	}{
		"star":       {star(3), 3, 2},
		"leaf-spine": {LeafSpine(3, 2, 4, link, fast), 12, 4},
		"fat tree":   {FatTree(4, link, fast), 16, 6},
		"BCube":      {BCube(3, 3, link), 27, 8},
		"rail-only":  {RailOnly(Servers{3, 2, fast, link}, link), 6, 6},
		"dumbbell":   {Dumbbell([]Link{link}, []Link{fast, link}, slow), 3, 3},
	} {
		for _, packets := range []int{1, 50} {
			n, probes := build(Config{}, test.topology)
			last := len(probes) - 1
			probes[0].send(packets, Address(last))
			n.pass(time.Millisecond)
			want := n.AppendPath(nil, 0, Address(last), 0).Transit(int64(packets), frame-Overhead, frame-Overhead)
			if got := probes[last].arrivals[packets-1].Sub(Start); (got-want).Abs() > 5 ||
				len(probes) != test.hosts || n.Counters().Hops != uint64(packets*test.hops) {
				t.Errorf("%s: %d packets took %v and %d hops among %d hosts, want %v", name, packets, got, n.Counters().Hops, len(probes), want)
			}
		}
	}
}

func TestIncastUnderEachMode(t *testing.T) {
	const senders, packets = 8, 500
	for _, buffers := range []Config{{Buffer: 400_000}, {PortBuffer: 60_000}} {
		for name, mode := range map[string]Mode{"lossy": Lossy, "pfc": PFC, "trim": Trim, "portfc": PortFC, "ndp": NDP, "fq": FairQueuing} {
			cfg := buffers
			cfg.Mode = mode
			n, probes := build(cfg, star(senders+1))
			for _, p := range probes[1:] {
				p.send(packets, 0)
			}
			n.pass(time.Millisecond)
			c, sink := n.Counters(), probes[0]
			if len(sink.order)+sink.trimmed+int(c.Drops+c.ControlDrops) != senders*packets || n.Drain() > 0 {
				t.Errorf("%s: packets vanished: %+v", name, c)
			}
			lossless := mode.Lossless
			if c.Pauses > 0 != lossless || c.Drops > 0 != (!lossless && !mode.trims) || c.Trims > 0 != mode.trims || lossless && sink.rate() < 0.999 {
				t.Errorf("%s: %+v at %.3f of the link", name, c, sink.rate())
			}
		}
	}
}

func TestPFCNeedsItsHeadroom(t *testing.T) {
	for buffer, lossless := range map[cc.Bytes]bool{headroom(link, frame): true, link.BDP() * 3 / 4: false} {
		n, probes := build(Config{Mode: PFC, PortBuffer: buffer}, Star(Link{Rate: link.Rate / 100}, link))
		probes[1].send(200, 0)
		n.pass(5 * time.Millisecond)
		if n.Counters().Drops == 0 != lossless {
			t.Errorf("%d drops with a buffer of %d", n.Counters().Drops, buffer)
		}
	}
}

func TestHeadersLeaveDataItsShare(t *testing.T) {
	n, probes := build(Config{Mode: Trim, Buffer: 20_000}, star(33))
	for _, p := range probes[1:] {
		p.send(1000, 0)
	}
	n.pass(100 * us)
	if share := probes[0].rate(); share < 0.085 || share > 0.1 {
		t.Errorf("data had %.3f of the link, want 1/%d", share, maxControlWeight+1)
	}
}

func TestMarking(t *testing.T) {
	// The queue climbs to 1,000 frames and back, and so spends a tenth of its packets
	// beyond the ramp and eight tenths on it.
	n, probes := build(Config{Marking: Marking{Min: 100 * frame, Max: 900 * frame, Chance: 0.5}}, star(3))
	probes[1].send(1000, 0)
	probes[2].send(1000, 0)
	n.pass(time.Millisecond)
	if probes[0].marked < 550 || probes[0].marked > 650 {
		t.Errorf("%d packets were marked, want about 600", probes[0].marked)
	}
}

func TestRandomLoss(t *testing.T) {
	for _, mode := range []Mode{Lossy, Trim} {
		n, probes := build(Config{Mode: mode, Loss: 0.1}, FatTree(4, link, link))
		probes[0].send(3000, 15)
		n.pass(time.Millisecond)
		if c := n.Counters(); c.Drops+c.Trims < 250 || c.Drops+c.Trims > 350 || c.Drops > 0 == mode.trims {
			t.Errorf("trimming %v: %+v, want about 300 lost", mode.trims, c)
		}
	}
}

func TestTelemetry(t *testing.T) {
	type hop struct {
		port        int
		now         cc.Time
		rate        cc.Rate
		sent, queue cc.Bytes
	}
	var hops []hop
	observe := func(_ *Packet, p *Port) { hops = append(hops, hop{p.Number(), p.Now(), p.Rate(), p.Sent(), p.Queue()}) }
	n, probes := build(Config{Observe: observe}, Star(Link{Rate: link.Rate / 4}, link))
	probes[1].send(3, 0)
	n.pass(time.Millisecond)
	first := Start.Add(us + 100)
	want := []hop{{0, first, link.Rate / 4, 0, 0}, {0, first + 400, link.Rate / 4, frame, frame}, {0, first + 800, link.Rate / 4, 2 * frame, 0}}
	if !slices.Equal(hops, want) {
		t.Errorf("got %v, want %v", hops, want)
	}
}

func trunksUsed(n *Network) (used []*Port) {
	return slices.DeleteFunc(n.Ports(), func(p *Port) bool { return !p.Trunk() || p.Sent() == 0 })
}

func TestRouting(t *testing.T) {
	slow := Link{Rate: link.Rate / 4, Delay: us}
	rates := map[string]float64{}
	for routing, trunks := range map[string]int{"ecmp": 2, "spray": 8, "adaptive": 8} {
		n, probes := build(Config{Routing: map[string]Routing{"spray": Spray, "adaptive": Adaptive}[routing]}, LeafSpine(2, 4, 1, link, slow))
		probes[0].send(1000, 1)
		n.pass(time.Millisecond)
		inOrder := slices.IsSortedFunc(probes[1].order, func(a, b int) int { return b - a })
		rates[routing] = probes[1].rate()
		if len(trunksUsed(n)) != trunks || inOrder != (routing == "ecmp") {
			t.Errorf("routing %s used %d trunks; in order: %v", routing, len(trunksUsed(n)), inOrder)
		}
	}
	if rates["ecmp"] > 0.251 || rates["spray"] < 0.8 || rates["adaptive"] < max(0.98, rates["spray"]) {
		t.Errorf("rates %v", rates)
	}

	n, probes := build(Config{}, LeafSpine(2, 4, 1, link, link))
	for probes[0].port = 0; probes[0].port < 64; probes[0].port++ {
		probes[0].send(1, 1)
		n.pass(us)
	}
	if len(trunksUsed(n)) < 8 {
		t.Error("source ports do not reach every path")
	}
}

func TestLinkFailure(t *testing.T) {
	n, probes := build(Config{}, LeafSpine(2, 2, 1, link, link))
	probes[0].send(1000, 1)
	n.pass(20 * us)
	n.Fail(trunksUsed(n)[1], 10*us)
	n.pass(time.Millisecond)
	if drops := n.Counters().Drops; drops < 95 || drops > 105 || len(probes[1].order) != 1000-int(drops) {
		t.Errorf("%d packets were lost and %d arrived; want those of 10 µs lost", drops, len(probes[1].order))
	}
}

func TestMulticastCopiesLate(t *testing.T) {
	n, probes := build(Config{}, FatTree(4, link, link))
	probes[0].send(10, n.NewGroup(0, []Address{1, 14, 15}))
	n.pass(time.Millisecond)
	for i, p := range probes {
		if member := i == 1 || i >= 14; member && len(p.order) != 10 || !member && len(p.order) > 0 {
			t.Errorf("host %d had %d packets", i, len(p.order))
		}
	}
	if hops := n.Counters().Hops; hops != 10*8 {
		t.Errorf("%d hops, want 8 for each packet", hops)
	}
}

func TestBifrostNeedsOneBDP(t *testing.T) {
	long := Link{Rate: link.Rate, Delay: 100 * us}
	run := func(mode Mode, drain float64, packets int) (Counters, float64) {
		sink := Link{Rate: link.Rate * cc.Rate(drain), Delay: us}
		n, probes := build(Config{Mode: mode, PortBuffer: long.BDP()}, Dumbbell([]Link{link}, []Link{sink}, long))
		probes[0].send(packets, 1)
		n.pass(6 * time.Millisecond)
		return n.Counters(), probes[1].rate() / drain
	}
	for _, drain := range []float64{0.001, 0.5, 1} {
		if c, used := run(Bifrost, drain, 20000); c.Drops > 0 || used < 0.98 {
			t.Errorf("draining at %v of the link: %d drops, and %.3f of the drain used", drain, c.Drops, used)
		}
	}
	if _, used := run(PFC, 0.5, 20000); used > 0.8 {
		t.Errorf("PFC used %.3f of the drain, and so needs no more buffer", used)
	}
}

func TestPortFCDoesNotDeadlockWherePFCDoes(t *testing.T) {
	ring := []Address{0, 1, 3, 2}
	for deadlocks, mode := range map[bool]Mode{true: PFC, false: PortFC} {
		n, probes := build(Config{Mode: mode, Buffer: 400_000}, BCube(2, 2, link))
		// Each server sends to the one opposite, through the next on the ring.
		for i, from := range ring {
			p, to := probes[from], ring[(i+2)%4]
			server := p.host.Downlink().node
			next := server.hash(from, ring[(i+1)%4], 0)
			for server.hash(from, to, p.port) != next {
				p.port++
			}
			p.send(5000, to)
		}
		n.pass(2 * time.Millisecond)
		if stuck := n.Drain(); n.Counters().Drops > 0 || stuck > 0 != deadlocks || len(probes[0].order) < 5000 != deadlocks {
			t.Errorf("PFC %v: %d drops, %d bytes stuck, and %d packets arrived", deadlocks, n.Counters().Drops, stuck, len(probes[0].order))
		}
	}
}

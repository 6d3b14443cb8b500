package fabric

import (
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
)

func TestDirectTopologiesHaveTheirCountsAndDiameters(t *testing.T) {
	for name, test := range map[string]struct {
		topology                          Topology
		hosts, switches, degree, diameter int
		// A dragonfly's routes shun a shorter way over two global links.
		shortest bool
	}{
		"dragonfly":        {Dragonfly(2, 4, 2, link, link), 72, 36, 5, 3, false},
		"lean dragonfly":   {Dragonfly(1, 3, 4, link, link), 39, 39, 6, 3, false},
		"slim fly of 3":    {SlimFly(3, 3, link, link), 54, 18, 5, 2, true},
		"slim fly of 5":    {SlimFly(5, 4, link, link), 200, 50, 7, 2, true},
		"slim fly of 7":    {SlimFly(7, 1, link, link), 98, 98, 11, 2, true},
		"slim fly of 13":   {SlimFly(13, 1, link, link), 338, 338, 19, 2, true},
		"slim fly of 19":   {SlimFly(19, 1, link, link), 722, 722, 29, 2, true},
		"torus":            {Torus([]int{5, 5, 5}, link, link), 125, 125, 6, 6, true},
		"torus of 3 sides": {Torus([]int{6, 4, 2}, link, link), 48, 48, 6, 6, true},
		"kns":              {KNS([]int{4, 4, 4}, link, link), 64, 64 + 3*16, 3, 6, true},
		"kns of 2 sides":   {KNS([]int{3, 5}, link, link), 15, 15 + 8, 2, 4, true},
	} {
		n, _ := build(Config{}, test.topology)
		degree := len(slices.DeleteFunc(slices.Clone(n.switches[0].ports), func(p *Port) bool { return p.toHost }))
		if len(n.hosts) != test.hosts || n.Switches() != test.switches || degree != test.degree || n.Diameter() != test.diameter {
			t.Errorf("%s: %d hosts, %d switches, degree %d, diameter %d", name, len(n.hosts), n.Switches(), degree, n.Diameter())
		}
		for from := Address(0); int(from) < len(n.hosts); from += Address(1 + len(n.hosts)/20) {
			_, tree := n.search(n.hosts[from].Downlink().node)
			for to := range Address(len(n.hosts)) {
				least := 2
				for p := tree[n.hosts[to].Downlink().node.index]; p != nil; p = tree[p.node.index] {
					least++
				}
				if got := length(t, n, from, to); test.shortest && got != least {
					t.Fatalf("%s: %d links from %d to %d, where %d would do", name, got, from, to, least)
				}
			}
		}
	}
}

func TestRulesThatOnlySeemFreeOfDeadlock(t *testing.T) {
	parity := func(n *Network, r *routes) {
		D3R(n, r)
		r.plan = func(_ *node, to Address) course {
			return course{network: uint8(n.geometry.(detours).placeOfHost(to) % 2)}
		}
	}
	halves := func(n *Network, r *routes) {
		Valiant(n, r)
		step := r.step
		r.step = func(in *Port, to Address, c course) ([]*Port, course) {
			ports, c := step(in, to, c)
			c.network = uint8(1 - min(c.waypoint, 1))
			return ports, c
		}
	}
	for name, test := range map[string]struct {
		topology Topology
		router   Router
	}{
		"a lane for the parity of the last group":    {Dragonfly(2, 4, 2, link, link), parity},
		"a network for each half of a Valiant route": {SlimFly(5, 1, link, link), halves},
	} {
		n, _ := build(Config{Mode: Credit, Router: test.router, Lanes: lanesOf(1, 1)}, test.topology)
		graph, err := n.Dependencies(t.Context())
		if err != nil || graph.Cycle() == nil {
			t.Errorf("%s has no cycle: %v", name, err)
		}
	}
}

// The graph would prove nothing if packets could take other steps.
func TestPacketsKeepToTheGraphOfDependencies(t *testing.T) {
	for name, test := range map[string]struct {
		topology Topology
		router   Router
		lanes    Lanes
	}{
		"ugal":    {Dragonfly(1, 4, 2, link, link), UGAL, Lanes{Networks: []int{2, 2, 2}, Queuing: Hierarchical, Speedup: 1}},
		"valiant": {SlimFly(3, 2, link, link), Valiant, Lanes{Networks: []int{2, 2, 2, 2}, Queuing: BySwitch, Speedup: 1}},
		"d3r":     {Dragonfly(1, 4, 2, link, link), D3R, lanesOf(1, 1, 1)},
		"sasha":   {Torus([]int{5, 4}, link, link), SASHA, Lanes{Networks: []int{2, 2, 2, 2}, Queuing: BBQ, Speedup: 1}},
		"updown":  {KNS([]int{4, 4}, link, link), UpDown, lanesOf(3)},
	} {
		var graph *Dependencies
		came, steps := map[*Packet]int{}, 0
		observe := func(p *Packet, out *Port) {
			channel := out.Number()*graph.width + int(p.lane)
			if p.in.Trunk() && out.Trunk() {
				steps++
				if !slices.Contains(slices.Collect(graph.after(came[p])), channel) {
					t.Fatalf("%s: a packet went from channel %d to %d", name, came[p], channel)
				}
			}
			came[p] = channel
		}
		n, probes := build(Config{Mode: Credit, Router: test.router, Lanes: test.lanes, PortBuffer: 40 * frame, Observe: observe, Serial: true}, test.topology)
		graph, _ = n.Dependencies(t.Context())
		for i, p := range probes {
			p.send(60, Address((i+5)%len(probes)), Address((3*i+1)%len(probes)), 0)
		}
		n.pass(2000 * us)
		arrived := 0
		for _, p := range probes {
			arrived += len(p.arrivals)
		}
		if arrived != 60*len(probes) || steps < 500 {
			t.Errorf("%s: %d packets arrived, in %d steps", name, arrived, steps)
		}
	}
}

func TestUpDownRelaysThroughNoHost(t *testing.T) {
	cables := []Cable{{0, 3, link}, {6, 1, link}, {2, 3, link}, {2, 6, link}, {3, 4, link}, {4, 5, link}, {5, 6, link}}
	n, probes := build(Config{Mode: Credit, Router: UpDown, Lanes: lanesOf(1)}, Graph([]bool{false, false, false, true, true, true, true}, cables))
	probes[0].send(1, 1)
	n.pass(20 * us)
	if hops := n.Counters().Hops; hops != 5 || len(probes[1].arrivals) != 1 {
		t.Errorf("%d hops", hops)
	}
}

func TestDFARLowersAThresholdThatCostsAndRaisesOneThatPays(t *testing.T) {
	n, _ := build(Config{}, LeafSpine(2, 2, 1, link, link))
	up := n.hosts[0].Downlink().node.toward(1)
	thresholds := slices.Repeat([]float64{4 * frame}, n.ports)
	var d descent
	for range 2 * 2 * 6 {
		d.nextEpoch(up, thresholds)
		d.sum, d.samples = 1e6+cc.Bytes(thresholds[up[0].number]-thresholds[up[1].number]), 1
	}
	d.nextEpoch(up, thresholds)
	if d.before != 0 || thresholds[up[1].number] != 10*frame {
		t.Errorf("thresholds of %v and %v", d.before, thresholds[up[1].number])
	}
}

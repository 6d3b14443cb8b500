package fabric

import (
	"slices"
	"testing"
	"time"
	"unsafe"
)

func TestPortsAndPacketsFillWholeCacheLines(t *testing.T) {
	if port, packet := unsafe.Sizeof(Port{}), unsafe.Sizeof(Packet{}); port != 192 || packet != 192 {
		t.Errorf("a port has %d bytes, and a packet %d", port, packet)
	}
}

func TestComputedRoutesAreThoseOfASearch(t *testing.T) {
	for name, topology := range map[string]Topology{
		"leaf-spine": LeafSpine(3, 2, 4, link, link), "fat tree": FatTree(6, link, link),
		"dumbbell": Dumbbell([]Link{link, link}, []Link{link}, link),
	} {
		computed, _ := build(Config{}, topology)
		searched, _ := build(Config{}, topology)
		searched.findRoutes()
		same := func(a, b *Port) bool { return a.number == b.number }
		for i, s := range computed.switches {
			for to := range Address(len(computed.hosts)) {
				if !slices.EqualFunc(s.toward(to), searched.switches[i].toward(to), same) {
					t.Fatalf("%s: switch %d has other routes to host %d", name, i, to)
				}
			}
		}
	}
}

// length returns the links of the way between two hosts, if it is the same for many source ports and ends there.
func length(t *testing.T, n *Network, from, to Address) int {
	want := len(n.AppendPath(nil, from, to, 0))
	for port := range uint16(4) {
		path := n.AppendPath(nil, from, to, port)
		if len(path) != want || path[want-1] != n.hosts[to].Downlink() {
			t.Fatalf("a path from %d to %d has %d links, and not %d, or ends elsewhere", from, to, len(path), want)
		}
	}
	return want
}

func TestRailPaths(t *testing.T) {
	const gpus = 4
	for name, test := range map[string]struct {
		topology Topology
		// Each counts a host's link to its own adapter too.
		want func(a, b Address) int
	}{
		"rail-only": {RailOnly(Servers{70, gpus, link, link}, link), func(a, b Address) int {
			links := 4
			if a/gpus != b/gpus && a%gpus != b%gpus {
				links += 2
			}
			if a/gpus/railLeaf != b/gpus/railLeaf {
				links += 2
			}
			return links
		}},
		// It has two pods of three blocks of six servers.
		"astral": {Astral(Servers{36, gpus, link, link}, link), func(a, b Address) int {
			switch sameRail := a%gpus == b%gpus; {
			case a/gpus == b/gpus, sameRail && a/gpus/6 == b/gpus/6:
				return 4
			case sameRail && a/gpus/18 == b/gpus/18:
				return 6 // it never reaches the core
			}
			return 8
		}},
	} {
		n, _ := build(Config{}, test.topology)
		for from := Address(0); int(from) < len(n.hosts); from += 7 {
			for to := range Address(len(n.hosts)) {
				if got := length(t, n, from, to); from != to && got != test.want(from, to) {
					t.Fatalf("%s: %d links from %d to %d, want %d", name, got, from, to, test.want(from, to))
				}
			}
		}
	}
}

func TestAstralsTiersHaveEqualBandwidth(t *testing.T) {
	const h, gpus = 4, 8
	n, _ := build(Config{}, Astral(Servers{4 * h * h, gpus, link, link}, link))
	var uplinks float64
	for _, p := range n.Ports() {
		if p.Trunk() {
			uplinks += float64(p.link.Rate/link.Rate) / 2
		}
	}
	// A GPU and a server are switches too, and there are links inside the servers.
	hosts := 32 * h * h
	switches := hosts + hosts/gpus + 2*h*2*gpus + 2*2*gpus*h + h*h
	if len(n.hosts) != hosts || len(n.switches) != switches || uplinks != float64(4*hosts) {
		t.Errorf("%d hosts, %d switches and %v links' worth; want %d, %d and %d", len(n.hosts), len(n.switches), uplinks, hosts, switches, 4*hosts)
	}
}

func TestRoutesAvoidALinkFurtherDown(t *testing.T) {
	n, _ := build(Config{}, FatTree(4, link, link))
	path := n.AppendPath(nil, 0, 15, 0)
	n.Fail(path[4], 0)
	n.pass(us)
	for port := range uint16(32) {
		if other := n.AppendPath(nil, 0, 15, port); len(other) != 6 || slices.Contains(other, path[4]) {
			t.Fatalf("port %d has a path of %d links, or over the cut", port, len(other))
		}
	}
}

func TestAHostWithTwoLinksRelaysNothing(t *testing.T) {
	// The hosts 0 and 1 are on the switches 3 and 6, and host 2 on both. The way between them is longer.
	cables := []Cable{{0, 3, link}, {6, 1, link}, {2, 3, link}, {2, 6, link}, {3, 4, link}, {4, 5, link}, {5, 6, link}}
	n, _ := build(Config{}, Graph([]bool{false, false, false, true, true, true, true}, cables))
	if around, direct := length(t, n, 0, 1), length(t, n, 1, 2); around != 5 || direct != 3 {
		t.Errorf("paths of %d and %d links", around, direct)
	}
}

func TestSpeculationPausesNothingAndDelaysNobody(t *testing.T) {
	n, probes := build(Config{Mode: PFC, PortBuffer: 40_000}, star(5))
	probes[1].send(1000, 0)
	for _, p := range probes[2:] {
		p.service = Speculative
		p.send(10, 0)
	}
	n.pass(time.Millisecond)
	if c := n.Counters(); c.Pauses+c.Drops > 0 || c.Trims != 30 || probes[0].trimmed != 30 || probes[0].rate() < 0.99 {
		t.Errorf("%+v, and data had %.3f of the link", c, probes[0].rate())
	}
}

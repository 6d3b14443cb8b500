package fabric

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

func lanesOf(networks ...int) Lanes { return Lanes{Networks: networks, Queuing: DBBM, Speedup: 1} }

func TestCreditsTakeTheLinksDelay(t *testing.T) {
	// A credit is back after a packet's own 100 ns and a round trip of 2 µs.
	for packets, want := range map[cc.Bytes]float64{1: 1.0 / 21, 7: 7.0 / 21, 21: 1} {
		n, probes := build(Config{Mode: Credit, Lanes: lanesOf(1), PortBuffer: packets * frame}, star(2))
		probes[0].send(int(20*packets+1), 1)
		n.pass(time.Millisecond)
		if got := probes[1].rate(); math.Abs(got/want-1) > 0.01 {
			t.Errorf("a lane of %d packets had %.3f of its link, want %.3f", packets, got, want)
		}
	}
}

func TestAStoppedHeadBlocksOnlyItsLane(t *testing.T) {
	for lanes, want := range map[int]int{1: 0, 2: 20} {
		n, probes := build(Config{Mode: Credit, Lanes: lanesOf(lanes), PortBuffer: 60 * frame}, star(3))
		n.hosts[1].Downlink().Slow(0)
		probes[0].send(40, 2, 1)
		n.pass(100 * us)
		probes[0].send(1000, 1)
		n.pass(100 * us)
		if got, held := len(probes[2].arrivals), n.hosts[0].Downlink().Held(); got != want || held != cc.Bytes(60*frame/lanes) {
			t.Errorf("%d lanes: %d packets passed, and the input holds %d bytes", lanes, got, held)
		}
	}
}

func TestPortsThatAreNeverFreeTogetherStillMeet(t *testing.T) {
	n, probes := build(Config{Mode: Credit, Lanes: lanesOf(2), PortBuffer: 200 * frame}, star(4))
	probes[1].send(2000, 3)
	n.pass(50)
	// The one packet for host 3 finds its output busy, and then its input is for good.
	probes[0].send(1, 3)
	n.pass(100)
	n.hosts[3].Downlink().Slow(0)
	probes[0].send(2000, 2)
	n.pass(2*us + 25)
	n.hosts[3].Downlink().Slow(1)
	n.pass(10 * us)
	if held := n.hosts[0].Downlink().ingress.(*laneInput).buffers[1].held; held > 0 || len(probes[2].arrivals) < 90 {
		t.Errorf("%d bytes still wait, and %d packets have passed them", held, len(probes[2].arrivals))
	}
}

func TestNoCreditIsLostOrMade(t *testing.T) {
	lossy := Link{Rate: link.Rate, Delay: us, Loss: 0.05}
	n, probes := build(Config{Mode: Credit, Lanes: lanesOf(2), PortBuffer: 16 * frame, Loss: 0.05}, LeafSpine(2, 2, 3, link, lossy))
	group := n.NewGroup(0, []Address{1, 3, 4})
	probes[0].send(300, group, 5)
	probes[1].send(300, 3, 4)
	probes[2].service = Speculative
	probes[2].send(300, 3)
	n.pass(30 * us)
	n.Fail(n.AppendPath(nil, 1, 3, 0)[1], 10*us)
	n.pass(2 * time.Millisecond)
	if stuck := n.Drain(); stuck > 0 || n.Counters().Drops < 50 || probes[0].left+probes[1].left+probes[2].left > 0 {
		t.Fatalf("%d bytes are stuck: %+v", stuck, n.Counters())
	}
	for _, p := range n.Ports() {
		if credits := p.peer.queue.(*laneOutput).credits; !slices.Equal(credits, []cc.Bytes{8 * frame, 8 * frame}) {
			t.Errorf("port %d has the credits %v", p.peer.number, credits)
		}
	}
}

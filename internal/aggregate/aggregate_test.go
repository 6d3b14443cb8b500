package aggregate

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
)

var terms = Terms{Job: 7, Slots: 4, Piece: 32}

// A network carries datagrams in virtual time. Each has the same chance to be lost, damaged,
// repeated, and held back for many round trips.
type network struct {
	random  *rand.Rand
	chance  float64
	now     time.Duration
	flights []flight
	workers []*Worker
	// uplinks has the switch of each worker.
	uplinks []func(Packet)
	sent    int
}

type flight struct {
	at       time.Duration
	datagram []byte
	to       func(Packet)
}

func (n *network) send(datagram []byte, to func(Packet)) {
	for again := true; again; again = n.random.Float64() < n.chance {
		f := flight{n.now + time.Microsecond, slices.Clone(datagram), to}
		if n.random.Float64() < n.chance {
			f.at += time.Duration(n.random.IntN(300_000))
		}
		if n.random.Float64() < n.chance {
			f.datagram[n.random.IntN(len(datagram))] ^= 4
		}
		if n.random.Float64() >= n.chance {
			n.flights = append(n.flights, f)
		}
	}
}

// build makes a tree of switches with these numbers of children, from the top.
func (n *network) build(shape []int, place int, parent func(Packet)) func(Packet) {
	if len(shape) == 0 {
		w := NewWorker(terms, place, 10*time.Microsecond)
		n.workers, n.uplinks = append(n.workers, w), append(n.uplinks, parent)
		return func(p Packet) { w.Handle(n.now, p) }
	}
	peers := map[int]func(Packet){Parent: parent}
	a := NewAggregator(terms, shape[0], place, func(to int, datagram []byte) { n.send(datagram, peers[to]) })
	handle := func(p Packet) { a.Handle(p) }
	for child := range shape[0] {
		peers[child] = n.build(shape[1:], child, handle)
	}
	return handle
}

// sums runs several operations, which each worker starts as soon as it is done with the last.
func sums(t *testing.T, shape []int, seed uint64, chance float64) (n *network, inputs, results [][]float32) {
	n = &network{random: rand.New(rand.NewPCG(seed, 0)), chance: chance}
	n.build(shape, Root, nil)
	values := rand.New(rand.NewPCG(1, 1))
	for range n.workers {
		v := make([]float32, 240)
		for i := range v {
			v[i] = float32(values.NormFloat64())
		}
		inputs, results = append(inputs, slices.Clone(v)), append(results, v)
	}
	cuts, started := []int{0, 1, 1, 104, 112, 240}, make([]int, len(n.workers))
	for n.now < time.Minute {
		next := Never
		for i, w := range n.workers {
			for ; w.Done() && started[i]+1 < len(cuts); started[i]++ {
				w.Start(reduce.Bytes(results[i][cuts[started[i]]:cuts[started[i]+1]]), reduce.Float32, reduce.Sum)
			}
			for datagram := w.Poll(n.now); datagram != nil; datagram = w.Poll(n.now) {
				n.sent += len(datagram) - Overhead
				n.send(datagram, n.uplinks[i])
			}
			next = min(next, w.Deadline())
		}
		if next == Never {
			return n, inputs, results
		}
		slices.SortStableFunc(n.flights, func(a, b flight) int { return cmp.Compare(a.at, b.at) })
		n.now = next
		if len(n.flights) > 0 && n.flights[0].at <= next {
			f := n.flights[0]
			n.now, n.flights = f.at, n.flights[1:]
			if p, ok := Parse(f.datagram); ok {
				f.to(p)
			}
		}
	}
	t.Fatalf("shape %v, seed %d: no end", shape, seed)
	return nil, nil, nil
}

func TestSumsKeepTheirBitsOnABadNetwork(t *testing.T) {
	for _, shape := range [][]int{{1}, {2}, {7}, {17}, {3, 3}, {2, 1, 3}} {
		n, inputs, clean := sums(t, shape, 0, 0)
		if want := len(inputs) * 4 * len(inputs[0]); n.sent != want {
			t.Errorf("shape %v: the workers sent %d bytes, not %d", shape, n.sent, want)
		}
		for i, got := range clean[0] {
			for _, v := range inputs {
				got -= v[i]
			}
			if max(got, -got) > 1e-5 {
				t.Fatalf("shape %v: element %d is off by %v", shape, i, got)
			}
		}
		for seed := range uint64(4) {
			_, _, results := sums(t, shape, seed, 0.05)
			for rank, v := range results {
				if !bytes.Equal(reduce.Bytes(v), reduce.Bytes(clean[0])) {
					t.Fatalf("shape %v, seed %d: rank %d has other bits", shape, seed, rank)
				}
			}
		}
	}
}

func TestASwitchAddsAlongTheTreeOfTheHosts(t *testing.T) {
	_, in, results := sums(t, []int{6}, 1, 0.05)
	for i, got := range results[0] {
		if want := ((in[0][i] + in[1][i]) + (in[2][i] + in[3][i])) + (in[4][i] + in[5][i]); got != want {
			t.Fatalf("element %d is %v, not %v", i, got, want)
		}
	}
}

func TestPacketsThatDoNotFitAreNotAdded(t *testing.T) {
	a := NewAggregator(terms, 2, Root, func(int, []byte) { t.Error("the switch sent a result") })
	good := Packet{Job: terms.Job, payload: make([]byte, 8)}
	for range 2 {
		if !a.Handle(good) {
			t.Fatal("a contribution or its duplicate was refused")
		}
	}
	for name, spoil := range map[string]func(*Packet){
		"job": func(p *Packet) { p.Job++ }, "child": func(p *Packet) { p.Child++ }, "result": func(p *Packet) { p.Result = true },
		"type": func(p *Packet) { p.typ++ }, "operator": func(p *Packet) { p.op++ }, "piece": func(p *Packet) { p.piece += 8 },
		"length": func(p *Packet) { p.payload = p.payload[:4] }, "size": func(p *Packet) { p.piece, p.payload = 1, make([]byte, 40) },
	} {
		p := good
		p.Child = 1
		spoil(&p)
		if a.Handle(p) {
			t.Errorf("a packet with the wrong %s was taken", name)
		}
	}
}

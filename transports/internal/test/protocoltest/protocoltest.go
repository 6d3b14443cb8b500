// Package protocoltest runs the engines of rc and ud in virtual time, on one
// goroutine, so that a seed decides everything. A failure prints its seed, and
// VERBATIM_SEED replays that one or tries another.
package protocoltest

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// Seed returns the seed of a test.
func Seed(t testing.TB) uint64 {
	seed := uint64(1)
	if text := os.Getenv("VERBATIM_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("VERBATIM_SEED: %v", err)
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("replay with VERBATIM_SEED=%d go test -run '%s'", seed, t.Name())
		}
	})
	return seed
}

// A Source cuts bodies out of one block of noise, so that a huge one costs no memory.
type Source struct {
	random *rand.Rand
	noise  []byte
}

// NewSource returns a source that follows seed.
func NewSource(seed uint64) *Source {
	s := &Source{rand.New(rand.NewPCG(seed, 1)), make([]byte, mib)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.noise) // it never fails
	return s
}

// Body returns size bytes in pieces of random lengths.
func (s *Source) Body(size int) (pieces [][]byte) {
	for size > 0 {
		piece := s.noise[s.random.IntN(len(s.noise)):]
		piece = piece[:min(len(piece), size)]
		pieces, size = append(pieces, piece), size-len(piece)
	}
	return pieces
}

// HeavyLoss sends messages of every size through 5% loss, duplication and
// reordering, across a wrap of the sequence numbers.
func HeavyLoss(t *testing.T, p rdma.Protocol) {
	run := func(t *testing.T, scheme string, sizes []int, echo bool) {
		seed := Seed(t)
		w, source := NewWorld(t, p, netem.Faults{Seed: seed, Loss: 0.05, Duplicate: 0.02, Reorder: 0.02}), NewSource(seed)
		client, server := w.Connect("", nil, scheme)
		for _, size := range sizes {
			client.Send(source.Body(size)...)
			if echo {
				server.Send(source.Body(size)...)
			}
		}
		w.Deliver(time.Hour)
		w.Pass(time.Second) // a late copy would show now
		if n := w.faults.Counts(); n.Lost == 0 || n.Duplicated == 0 || n.Reordered == 0 || client.Link.Stats().Retransmissions == 0 {
			t.Errorf("the faults did not bite: %+v", n)
		}
	}
	for _, scheme := range recovery.Names() {
		t.Run(scheme, func(t *testing.T) {
			run(t, scheme, []int{0, 1, 4055, 4096, Small, Small + 1, 0, 256 * kib, 256*kib + 1, 2*mib + 3, 7}, true)
		})
	}
	t.Run("256MiB", func(t *testing.T) {
		if testing.Short() || heap.Poisons {
			t.Skip("too slow for -short and -race")
		}
		run(t, "", []int{256 * mib}, false)
	})
}

// Combinations runs every controller with every recovery scheme under all faults
// at once, and demands progress when they stop.
func Combinations(t *testing.T, p rdma.Protocol) {
	controllers := cc.Names()
	if heap.Poisons { // the race detector is slow, and one goroutine has no races
		controllers = []string{cc.Default}
	}
	for _, controller := range controllers {
		for _, scheme := range recovery.Names() {
			t.Run(controller+"/"+scheme, func(t *testing.T) { storm(t, p, Seed(t), controller, nil, scheme) })
		}
		// Nothing goes without permission, so every request and grant matters.
		t.Run(controller+"/reserve", func(t *testing.T) {
			params := cc.Params{"reserve": "on", "speculative": "0"}
			if controller == "ndp" || controller == "srp" || controller == "bfrp" { // these always speculate
				params = cc.Params{"reserve": "on", "line_rate": "1Gbps"}
			}
			storm(t, p, Seed(t), controller, params, "")
		})
	}
}

// Replay checks that a seed decides a run, and that another gives another.
func Replay(t *testing.T, p rdma.Protocol) {
	seed := Seed(t)
	for _, scheme := range recovery.Names() {
		first, again, other := storm(t, p, seed, "", nil, scheme), storm(t, p, seed, "", nil, scheme), storm(t, p, seed+1, "", nil, scheme)
		if first != again || first == other {
			t.Errorf("%s: one seed gave the traces %x and %x, and the next gave %x", scheme, first, again, other)
		}
	}
}

// DryPool takes all the registered memory that is free, as senders and borrowers
// might (brpc 3431). What a connection reserved must be enough to go on.
func DryPool(t *testing.T, p rdma.Protocol) {
	w, source := NewFakeWorld(t, p, 8*mib), NewSource(Seed(t))
	client, server := w.Connect("", nil, "")
	w.Dry(0)
	w.Dry(1)
	for range 4 {
		client.Send(source.Body(mib)...)
	}
	w.Deliver(time.Second)
	for range 4 {
		client.Send(source.Body(20 * kib)...)
		server.Send(source.Body(mib)...)
	}
	w.Deliver(time.Second)
}

// storm draws even the rates of the faults from the seed, and returns its trace.
func storm(t *testing.T, p rdma.Protocol, seed uint64, controller string, params cc.Params, scheme string) uint64 {
	source := NewSource(seed)
	rate := func(most float64) float64 { return most * (0.2 + 0.8*source.random.Float64()) }
	damage := netem.Faults{
		Seed: seed, Loss: rate(0.08), Duplicate: rate(0.05), Reorder: rate(0.1), Corrupt: rate(0.02), Mark: rate(0.3), Trim: rate(0.08),
	}
	w := NewWorld(t, p, damage)
	client, server := w.Connect(controller, params, scheme)
	server.Endpoint.SetAhead(0) // so that chunks are refused, too
	for _, phase := range []netem.Faults{damage, {Loss: 1}, damage} {
		w.faults.Set(phase)
		for range 12 {
			for _, e := range []*End{client, server} {
				size := source.random.IntN([]int{100, 10 * kib, 200 * kib}[source.random.IntN(3)])
				e.Send(source.Body(size)...)
			}
			w.Pass(time.Duration(source.random.IntN(8000)) * time.Microsecond)
		}
	}
	w.faults.Set(netem.Faults{})
	client.Send(source.Body(mib)...)
	w.Deliver(5 * time.Second)
	if n := w.faults.Counts(); n.Lost == 0 || n.Marked == 0 || n.Reordered == 0 {
		t.Errorf("the faults did not bite: %+v", n)
	}
	return w.trace
}

// Package netem emulates a bad network under a soft device, where the engines cannot tell
// it from a real one. The same seed and traffic give the same faults.
package netem

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Faults say what happens to packets. The zero value harms none.
//
// It applies to what a wire sends and again to what it receives, so wrapping
// one end of a connection damages both directions.
type Faults struct {
	// Seed is read by New only.
	Seed uint64

	// The chances of each fault, per packet. Reorder holds a packet back for up to
	// 200 µs, Corrupt flips one bit, and Mark sets Congestion Experienced. Trim
	// hits only data packets, and drops those that cannot be trimmed.
	Loss, Duplicate, Reorder, Corrupt, Mark, Trim float64

	// Delay holds every packet back.
	Delay time.Duration
}

// Counts are numbers of packets, over all of an injector's wires.
type Counts struct {
	// Sent and Received are what the wires were given, before any fault.
	Sent, Received uint64
	// Lost were dropped by Loss or Trim, or found no room to be held back.
	// LostData of them were SENDs, which on UD includes acknowledgements.
	Lost, LostData uint64

	Duplicated, Reordered, Corrupted, Marked, Trimmed uint64
}

// An Injector damages the traffic of the wires that it wraps. It is safe for
// concurrent use.
type Injector struct {
	seed   uint64
	config atomic.Pointer[Faults]
	wires  atomic.Uint64

	// Every batch changes these two; the rest only a fault.
	sent, received atomic.Uint64

	mu     sync.Mutex
	counts Counts
}

// New returns an injector.
func New(config Faults) *Injector {
	in := &Injector{seed: config.Seed}
	in.Set(config)
	return in
}

// Set changes the faults from the next batch on. Packets that are being held
// back keep their times.
func (in *Injector) Set(config Faults) { in.config.Store(&config) }

// Counts returns what has happened so far.
func (in *Injector) Counts() Counts {
	in.mu.Lock()
	defer in.mu.Unlock()
	counts := in.counts
	counts.Sent, counts.Received = in.sent.Load(), in.received.Load()
	return counts
}

// Wrap returns a wire that owns inner and damages what it sends and receives.
// Each wire's faults depend on the seed and on how many were wrapped before it.
func (in *Injector) Wrap(inner softroce.Wire) softroce.Wire {
	n := in.wires.Add(1)
	return &wire{
		Wire: inner, injector: in,
		out: direction{random: rand.New(rand.NewPCG(in.seed, 2*n))},
		in:  direction{random: rand.New(rand.NewPCG(in.seed, 2*n+1))},
	}
}

func (in *Injector) count(f fault, data bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	add := func(counter *uint64, happened bool) {
		if happened {
			*counter++
		}
	}
	c := &in.counts
	add(&c.Lost, f.has(lose))
	add(&c.LostData, f.has(lose) && data)
	add(&c.Duplicated, f.has(duplicate))
	add(&c.Reordered, f.has(reorder))
	add(&c.Corrupted, f.has(corrupt))
	add(&c.Marked, f.has(mark))
	add(&c.Trimmed, f.has(trim))
}

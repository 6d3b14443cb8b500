package collective

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
)

// An Algorithm is a way to run [AllReduce]. It is an option of that, and of [Join] for all calls.
type Algorithm uint8

// The algorithms. Those on hosts are in the order of package schedule.
const (
	// Auto takes Ring for large vectors, and for others the cheaper of Doubling and Rabenseifner.
	Auto Algorithm = iota
	// Doubling swaps whole vectors, in the fewest steps.
	Doubling
	// Rabenseifner swaps halves, then quarters and so on. It gives the same bits as Doubling.
	Rabenseifner
	// Ring passes segments from each rank to the next.
	Ring
	// Rail runs several rings, which share the traffic between a host's NICs. See [Rails].
	Rail
	// InNetwork has the switches add. It needs the option [Switch].
	InNetwork
)

var algorithmNames = []string{"auto", "doubling", "rabenseifner", "ring", "rail", "switch"}

func (a Algorithm) String() string {
	if a > InNetwork {
		return fmt.Sprintf("algorithm %d", a)
	}
	return algorithmNames[a]
}

// MarshalText returns the algorithm's name.
func (a Algorithm) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads a name, such as that of a flag.
func (a *Algorithm) UnmarshalText(text []byte) error {
	i := slices.Index(algorithmNames, spelling.Name(string(text), algorithmNames...))
	if i < 0 {
		return fmt.Errorf("unknown algorithm %q; choose from %s", text, strings.Join(algorithmNames, ", "))
	}
	*a = Algorithm(i)
	return nil
}

const (
	// segmentSize keeps what has been added in the cache until it is sent on. With several of
	// them under way, adding overlaps sending.
	segmentSize = 256 << 10
	// One host has no round trip to fill, and fewer segments are still in the cache when their sums return.
	inFlightOnOneHost, inFlightBetweenHosts = 2, 4
)

func (c *Comm) plan(s *signature) schedule.Plan {
	inFlight := inFlightBetweenHosts
	if c.roster.PerHost == c.size {
		inFlight = inFlightOnOneHost
	}
	return schedule.Plan{
		Operation: s.operation, Algorithm: schedule.Algorithm(s.algorithm - Doubling), Ranks: c.size, Length: int(s.length),
		Root: int(s.root), Segment: segmentSize / s.typ.Size(), InFlight: inFlight, PerHost: c.roster.PerHost, Ratio: c.roster.Ratio,
	}
}

// costs are what a message takes, and what sending and adding a byte take, in nanoseconds.
// All ranks have the same.
type costs struct{ message, send, add float64 }

// choose lets the size alone decide on the ring, which adds in an order of its own.
func (k costs) choose(ranks, size int) Algorithm {
	if size/ranks >= segmentSize {
		return Ring
	}
	levels, n := float64(bits.Len(uint(ranks))-1), float64(size)
	doubling := levels * (k.message + n*(k.send+k.add))
	halving := 2*levels*k.message + n*(1-1/float64(int(1)<<int(levels)))*(2*k.send+k.add)
	if ranks&(ranks-1) != 0 {
		doubling += 2*k.message + n*(2*k.send+k.add)
		halving += 3*k.message + n*(2*k.send+k.add/2)
	}
	if halving < doubling {
		return Rabenseifner
	}
	return Doubling
}

// measure times a few operations. Each cost is the best of its runs, at the slowest rank.
func (c *Comm) measure(ctx context.Context) error {
	const size, runs = 64 << 10, 4
	data := make([]byte, size)
	best := []time.Duration{time.Hour, time.Hour, time.Hour}
	for range runs {
		for i, work := range []func() error{
			func() error { return setUpAllReduce(ctx, c, data[:0], Sum) },
			func() error { return setUpAllReduce(ctx, c, data, Sum) },
			func() error { reduce.Into(data, data, reduce.Float32, reduce.Sum); return nil },
		} {
			start := time.Now()
			if err := work(); err != nil {
				return err
			}
			best[i] = min(best[i], time.Since(start))
		}
	}
	if err := setUpAllReduce(ctx, c, best, Max); err != nil {
		return err
	}
	steps := float64(max(schedule.New(schedule.Plan{Ranks: c.size}).Steps, 1))
	c.costs = costs{message: float64(best[0]) / steps, add: float64(best[2]) / size}
	c.costs.send = max(float64(best[1]-best[0])/steps/size-c.costs.add, 0)
	return nil
}

// setUpAllReduce is an allreduce that leaves no span and no record.
func setUpAllReduce[T Number](ctx context.Context, c *Comm, data []T, op Op) error {
	call := newCall(schedule.AllReduce, data)
	call.op, call.algorithm = reduce.Op(op), Doubling
	return c.execute(ctx, &call, c.plan(&call.signature))
}

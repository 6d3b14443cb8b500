//go:build linux

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// A launcher is the part of the board through which the soak starts one collective job after another.
type launcher struct {
	// offers has the port of each process that waits for a job, or 0.
	offers [ranks]atomic.Uint32
	// tickets has, for each, the number of the latest job above the port that it was given.
	tickets [ranks]atomic.Uint64
	// kills are those of the mortal rank. So many were over before the latest job.
	kills       outages
	killsBefore atomic.Int64
	// calling says that the mortal rank has joined a job, and is making its calls.
	calling atomic.Bool
	// latest numbers the last job whose tickets are all there.
	latest atomic.Uint64
}

const portBits = 16

// launchJobs starts jobs until ctx ends, and returns when the last is over.
func (s *soak) launchJobs(ctx context.Context) {
	l := &s.board.launcher
	for ctx.Err() == nil {
		began := time.Now()
		// A process that replaces another overwrites that one's offer before its kill is over.
		l.killsBefore.Store(l.kills.ended.Load())
		number := l.latest.Load() + 1
		s.awaitOffers(func(i int) bool {
			port := l.offers[i].Swap(0)
			l.tickets[i].Store(number<<portBits | uint64(port))
			return port != 0
		})
		l.latest.Store(number)
		s.awaitOffers(func(i int) bool { return l.offers[i].Load() != 0 })
		sleep(ctx, min(time.Since(began), time.Second)/2) // ranks spin, and the others need the cores too
	}
}

func (s *soak) awaitOffers(offered func(process int) bool) {
	for i := range ranks {
		for !offered(i) && sleep(s.ctx, lookEvery) {
			continue
		}
	}
}

// A job is all about one collective job, and follows from its number.
type job struct {
	*world
	number uint64
	route  route
	// members has the process of each rank.
	members []int
	// It has a switch if it is switched, and makes so many calls before its last barrier.
	switched bool
	length   int
	// If it is cancelled, the rank canceller does that after limit.
	cancelled bool
	canceller int
	limit     time.Duration
}

func (w *world) job(number uint64) *job {
	r := rand.New(rand.NewPCG(w.Seed, ^number))
	j := &job{
		world: w, number: number, route: carriers[number%uint64(len(carriers))], length: logUniform(r, 4, 200),
		members:   pick(r, []int{0, 1}, []int{0, mortalRank}, []int{0, 2, mortalRank}, []int{0, 1, 2, mortalRank}),
		cancelled: r.IntN(5) == 0, limit: logUniform(r, 10*time.Microsecond, 50*time.Millisecond),
	}
	j.route.tuning = randomRoute(r).tuning
	j.switched, j.canceller = j.route.frontend != sealed && r.IntN(2) == 0, r.IntN(len(j.members))
	return j
}

func (j *job) String() string {
	return fmt.Sprintf("job %d (over %s%s, processes %v, switched %v, %d calls, cancelled %v by rank %d after %v)",
		j.number, j.route.carrier(), j.route.tuning, j.members, j.switched, j.length, j.cancelled, j.canceller, j.limit)
}

// killed reports whether one of its ranks may have been.
func (j *job) killed() bool {
	l := &j.board.launcher
	return slices.Contains(j.members, mortalRank) && l.kills.since(l.killsBefore.Load()) > 0
}

var algorithms = []collective.Algorithm{collective.Doubling, collective.Rabenseifner, collective.Ring, collective.Rail, collective.InNetwork}

// call makes the job's n-th call, and checks the result. It returns the vector that it has lent.
func (j *job) call(ctx context.Context, c *collective.Comm, n int) (data []uint32, err error) {
	r := rand.New(rand.NewPCG(j.number, uint64(n)))
	length := weighted(r, []int{0, logUniform(r, 1, 16*kib), logUniform(r, 16*kib, mib/2)}, 1, 30, 3)
	e := pick[event](r, "allreduces", "allreduces", "allreduces", "allreduces", "reduce-scatters", "allgathers", "broadcasts", "all-to-alls", "barriers")
	if n == j.length {
		e = "barriers"
	} else if e == "all-to-alls" {
		length -= length % c.Size()
	}
	salt, root, op := r.Uint32(), r.IntN(c.Size()), pick(r, collective.Sum, collective.Product, collective.Min, collective.Max)
	input := func(rank, i int) uint32 { return (salt+uint32(i))*(2654435761+uint32(rank)*81006) | 1 } // odd, so no product is 0
	want := func(i int) uint32 {
		all := input(0, i)
		for rank := 1; rank < c.Size(); rank++ {
			all = combine(op, all, input(rank, i))
		}
		return all
	}
	data = make([]uint32, length)
	for i := range data {
		data[i] = input(c.Rank(), i)
	}
	// starts has where each rank's part begins.
	starts := make([]int, c.Size()+1)
	for rank := range c.Size() {
		starts[rank+1] = starts[rank] + len(collective.Part(c, data, rank))
	}
	from, to := 0, length

	switch e {
	case "allreduces":
		choices := algorithms
		if !j.switched {
			choices = algorithms[:len(algorithms)-1]
		}
		algorithm := pick(r, choices...)
		e = event(fmt.Sprint("allreduces by ", algorithm))
		err = collective.AllReduce(ctx, c, data, op, algorithm)
	case "reduce-scatters":
		from, to = starts[c.Rank()], starts[c.Rank()+1]
		_, err = collective.ReduceScatter(ctx, c, data, op)
	case "allgathers":
		want = func(i int) uint32 {
			next, _ := slices.BinarySearch(starts, i+1)
			return input(next-1, i)
		}
		err = collective.AllGather(ctx, c, data)
	case "broadcasts":
		want = func(i int) uint32 { return input(root, i) }
		err = collective.Broadcast(ctx, c, data, root)
	case "all-to-alls":
		want = func(i int) uint32 { return input(i/starts[1], starts[c.Rank()]+i%starts[1]) }
		err = collective.AllToAll(ctx, c, data, pick(r, data, slices.Clone(data)))
	case "barriers":
		to = 0
		err = collective.Barrier(ctx, c)
	}
	if err != nil {
		return data, err
	}
	for i := from; i < to; i++ {
		if data[i] != want(i) {
			failf("%v: call %d, one of the %s, left element %d of %d wrong at rank %d", j, n, e, i, length, c.Rank())
		}
	}
	j.board.count(e)
	j.board.count("collective calls")
	j.board.count(collectives.on(j.route))
	j.board.counter("bytes checked").Add(int64(4 * (to - from)))
	return data, nil
}

func combine(op collective.Op, a, b uint32) uint32 {
	switch op {
	case collective.Sum:
		return a + b
	case collective.Product:
		return a * b
	case collective.Min:
		return min(a, b)
	}
	return max(a, b)
}

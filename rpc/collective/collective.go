// Package collective has the operations that all the processes of a job make together:
// allreduce, reduce-scatter, allgather, broadcast, all-to-all and barrier.
//
//	c, err := collective.Join(ctx, rank, targets) // or JoinEnv, under mpirun, srun or torchrun
//	err = collective.AllReduce(ctx, c, gradients, collective.Sum)
//	err = c.Close()
//
// Every rank must make the same calls in the same order, one at a time. All get the same bits,
// and so does a second run with as many ranks. Any error is an [*Error] and ends the job at
// every rank. The vector of a call that failed holds nothing of use.
package collective

import (
	"context"
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

// AllReduce combines the vectors of all ranks element by element, and leaves the result in each.
// An [Algorithm] among the options replaces the job's for this call.
func AllReduce[T Number](ctx context.Context, c *Comm, data []T, op Op, opts ...CallOption) error {
	call := newCall(schedule.AllReduce, data)
	call.op, call.algorithm = reduce.Op(op), c.cfg.algorithm
	for _, opt := range opts {
		call.algorithm = opt.algorithm()
	}
	if call.algorithm == Auto {
		call.algorithm = c.costs.choose(c.size, len(call.out))
	}
	return c.run(ctx, &call)
}

// ReduceScatter combines the vectors of all ranks, and leaves each with only its own [Part] of
// the result, which it returns. The rest of data is overwritten.
func ReduceScatter[T Number](ctx context.Context, c *Comm, data []T, op Op) ([]T, error) {
	call := newCall(schedule.ReduceScatter, data)
	call.op = reduce.Op(op)
	if err := c.run(ctx, &call); err != nil {
		return nil, err
	}
	return Part(c, data, c.rank), nil
}

// AllGather gives every rank the whole of a vector, of which each has filled in its own [Part].
func AllGather[T Number](ctx context.Context, c *Comm, data []T) error {
	call := newCall(schedule.AllGather, data)
	return c.run(ctx, &call)
}

// Broadcast copies the vector of the rank root to all others.
func Broadcast[T Number](ctx context.Context, c *Comm, data []T, root int) error {
	call := newCall(schedule.Broadcast, data)
	call.root = uint32(root)
	if root < 0 || root >= c.size {
		call.mistake = fmt.Sprintf("the root of a broadcast must be from 0 to %d, not %d", c.size-1, root)
	}
	if len(call.out) < c.size*segmentSize {
		call.algorithm = Doubling
	}
	return c.run(ctx, &call)
}

// AllToAll sends [Part] r of in to rank r, and puts what rank r sends in that part of out. Both
// have one length, which is a multiple of the number of ranks. If they overlap, in is copied first.
func AllToAll[T Number](ctx context.Context, c *Comm, out, in []T) error {
	call := newCall(schedule.AllToAll, out)
	call.in = reduce.Bytes(in)
	if len(in) != len(out) || len(in)%c.size != 0 {
		call.mistake = fmt.Sprintf("all-to-all needs two vectors of one length that is a multiple of %d, not of %d and %d", c.size, len(out), len(in))
	}
	return c.run(ctx, &call)
}

// Barrier returns once every rank has called it.
func Barrier(ctx context.Context, c *Comm) error {
	call := newCall[byte](schedule.Barrier, nil)
	return c.run(ctx, &call)
}

// Part returns a rank's share of a vector. The shares follow each other in the order of the
// ranks, and differ by at most one element, the longer ones first.
func Part[T any](c *Comm, data []T, rank int) []T {
	r := schedule.Range{End: len(data)}.Part(rank, c.size)
	return data[r.Start:r.End:r.End]
}

// A call is one rank's arguments to an operation.
type call struct {
	signature
	// in is what is sent from, and out what is received into.
	in, out []byte
	// mistake says what is wrong with the arguments, if anything.
	mistake string
}

func newCall[T Number](operation schedule.Operation, data []T) call {
	b := reduce.Bytes(data)
	return call{signature: signature{operation: operation, algorithm: Ring, typ: typeOf[T](), length: uint64(len(data))}, in: b, out: b}
}

// overlaps reports whether its two vectors share memory.
func (c *call) overlaps() bool {
	if len(c.in) == 0 {
		return false
	}
	_, inStartsInOut := heap.OffsetIn(c.out, c.in[:1])
	_, outStartsInIn := heap.OffsetIn(c.in, c.out[:1])
	return inStartsInOut || outStartsInIn
}

package collective_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"sync"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// runJob runs f at each rank of a job, and prints what it returns in the order of the ranks.
func runJob(size int, f func(ctx context.Context, c *collective.Comm) (any, error)) {
	ctx := context.Background()
	listeners, targets, results := make([]net.Listener, size), make([]string, size), make([]any, size)
	for rank := range size {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		listeners[rank], targets[rank] = l, l.Addr().String()
	}
	var ranks sync.WaitGroup
	for rank, l := range listeners {
		ranks.Go(func() {
			c, err := collective.Join(ctx, rank, targets, collective.Listener(l))
			if err == nil {
				defer c.Close()
				results[rank], err = f(ctx, c)
			}
			if err != nil {
				log.Print(err)
			}
		})
	}
	ranks.Wait()
	for rank, result := range results {
		fmt.Printf("rank %d: %v\n", rank, result)
	}
}

// Ranks are usually processes, which call JoinEnv. In these examples they are goroutines.
func Example() {
	runJob(3, func(ctx context.Context, c *collective.Comm) (any, error) {
		data := []float32{1, float32(10 * c.Rank())}
		return data, collective.AllReduce(ctx, c, data, collective.Sum)
	})
	// Output:
	// rank 0: [3 30]
	// rank 1: [3 30]
	// rank 2: [3 30]
}

func ExampleReduceScatter() {
	runJob(2, func(ctx context.Context, c *collective.Comm) (any, error) {
		return collective.ReduceScatter(ctx, c, []int{1, 2, 3, 4, 5}, collective.Sum)
	})
	// Output:
	// rank 0: [2 4 6]
	// rank 1: [8 10]
}

func ExampleAllGather() {
	runJob(3, func(ctx context.Context, c *collective.Comm) (any, error) {
		data := make([]int, c.Size())
		collective.Part(c, data, c.Rank())[0] = 100 + c.Rank()
		return data, collective.AllGather(ctx, c, data)
	})
	// Output:
	// rank 0: [100 101 102]
	// rank 1: [100 101 102]
	// rank 2: [100 101 102]
}

func ExampleBroadcast() {
	runJob(2, func(ctx context.Context, c *collective.Comm) (any, error) {
		weights := make([]float32, 2)
		if c.Rank() == 0 {
			weights = []float32{0.5, 0.25}
		}
		return weights, collective.Broadcast(ctx, c, weights, 0)
	})
	// Output:
	// rank 0: [0.5 0.25]
	// rank 1: [0.5 0.25]
}

func ExampleAllToAll() {
	runJob(2, func(ctx context.Context, c *collective.Comm) (any, error) {
		in, out := []int{10 * c.Rank(), 10*c.Rank() + 1}, make([]int, 2)
		return out, collective.AllToAll(ctx, c, out, in)
	})
	// Output:
	// rank 0: [0 10]
	// rank 1: [1 11]
}

// These ranks disagree on the length of the vector.
func ExampleError() {
	runJob(2, func(ctx context.Context, c *collective.Comm) (any, error) {
		err := collective.AllReduce(ctx, c, make([]int32, 4+c.Rank()), collective.Sum, collective.Ring)
		if e, ok := errors.AsType[*collective.Error](err); ok && errors.Is(err, collective.ErrMismatch) {
			return fmt.Sprint("a mismatch at rank ", e.Rank), nil
		}
		return nil, err
	})
	// Output:
	// rank 0: a mismatch at rank 1
	// rank 1: a mismatch at rank 1
}

//go:build !portable

package collective

import (
	"cmp"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestASteadyStateAllocatesNothing(t *testing.T) {
	if heap.Poisons {
		t.Skip("the race detector empties pools at random")
	}
	for _, target := range []string{"ADDRESS", "tcp://ADDRESS"} {
		j, ctx := startJob(t, 2, target), patient(t)
		j.do(t, func(c *Comm) (err error) {
			// Rank 0 ends the rounds, by setting the first element.
			v := make([]float32, 150_000)
			round := func() {
				for _, part := range [][]float32{v[:16], v[:16<<10], v} {
					err = cmp.Or(err, AllReduce(ctx, c, part, Sum))
				}
			}
			if c.Rank() == 1 {
				for v[0] == 0 && err == nil {
					round()
				}
				return err
			}
			if n := testutil.Allocations(0, 50, round); n > 0 {
				t.Errorf("%s: %v allocations in each round", target, n)
			}
			v[0] = 1
			round()
			return err
		})
	}
}

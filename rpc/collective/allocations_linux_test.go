//go:build !portable

package collective

import (
	"fmt"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

func TestASteadyStateAllocatesNothing(t *testing.T) {
	if heap.Poisons {
		t.Skip("the race detector empties pools at random")
	}
	for _, target := range []string{"ADDRESS", "tcp://ADDRESS"} {
		j, ctx := startJob(t, 2, target), patient(t)
		j.do(t, func(c *Comm) (err error) {
			v := make([]float32, 150_000)
			round := func() {
				for _, part := range [][]float32{v[:16], v[:16<<10], v} {
					if failure := AllReduce(ctx, c, part, Sum); failure != nil {
						err = failure
					}
				}
			}
			const rounds = 50
			if c.Rank() == 1 {
				for range rounds + 1 {
					round()
				}
			} else if n := testing.AllocsPerRun(rounds, round); n > 0 {
				return fmt.Errorf("%s: %v allocations", target, n)
			}
			return err
		})
	}
}

//go:build rxe

package rxetest

import (
	"context"
	"fmt"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// TestAllReduce has two ranks on rxe, which talk to each other, and one on the soft device
// across a lossy link.
func TestAllReduce(t *testing.T) {
	targets := []string{
		fmt.Sprintf("rc://%s:%d?device=rxe0", guestIP, echoPort), fmt.Sprintf("ud://%s:%d?device=rxe0", guestIP, echoPort+1),
		fmt.Sprintf("rc://%s:%d?device=soft", hostIP, echoPort),
	}
	rank := func(rank int) {
		t.Run(fmt.Sprint("Rank", rank), func(t *testing.T) {
			t.Parallel()
			allReduce(t, rank, targets)
		})
	}
	switch side() {
	case "":
		out := runGuest(t, again(t, "guest")+" -test.parallel 2", "--host", again(t, "host"), "--loss", "0.01")
		mustPass(t, out, t.Name()+"/Rank0", t.Name()+"/Rank1", t.Name()+"/Rank2")
	case "guest":
		rank(0)
		rank(1)
	default:
		rank(2)
	}
}

func allReduce(t *testing.T, rank int, targets []string) {
	ctx, cancel := context.WithTimeout(t.Context(), guestTimeout/2)
	defer cancel()
	c, err := collective.Join(ctx, rank, targets)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	info, _ := c.Info((rank + 1) % c.Size())
	if info.Device != "rxe0" && info.PeerDevice != "rxe0" {
		t.Fatalf("the link to the next rank is %v", info)
	}
	t.Log(info)
	for algorithm := collective.Doubling; algorithm <= collective.Ring; algorithm++ {
		for _, length := range []int{1, 1001, 300_007} {
			v := make([]float32, length)
			for i := range v {
				v[i] = float32(i + rank)
			}
			if err := collective.AllReduce(ctx, c, v, collective.Sum, algorithm); err != nil {
				t.Fatal(err)
			}
			for i, sum := range v {
				if sum != float32(3*i+3) {
					t.Fatalf("%v: element %d of %d is %v", algorithm, i, length, sum)
				}
			}
		}
	}
}

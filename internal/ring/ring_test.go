package ring

import (
	"math/rand/v2"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestQueueMatchesSlice(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var q Queue[int]
		var model []int
		for step := range 500 {
			switch op := random.IntN(9); {
			case op < 5 || len(model) == 0:
				q.Push(step)
				model = append(model, step)
			case op == 5:
				q.Skip()
				model = model[1:]
			default:
				if got := q.Pop(); got != model[0] {
					t.Fatalf("seed %d: popped %d, want %d", seed, got, model[0])
				}
				model = model[1:]
			}
			if q.Len() != len(model) {
				t.Fatalf("seed %d: length %d, want %d", seed, q.Len(), len(model))
			}
			for i, want := range model {
				if *q.At(i) != want {
					t.Fatalf("seed %d: item %d is %d, want %d", seed, i, *q.At(i), want)
				}
			}
		}
	}
}

func TestSkipKeepsAndPopClears(t *testing.T) {
	var q Queue[string]
	q.Push("skipped")
	q.Push("popped")
	q.Skip()
	q.Pop()
	if first, second := *q.Extend(), *q.Extend(); first != "skipped" || second != "" {
		t.Errorf("the places hold %q and %q", first, second)
	}
}

func TestWorkingSizeAllocatesNothing(t *testing.T) {
	var q Queue[int]
	allocs := testutil.Allocations(0, 10, func() {
		for i := range 100 {
			q.Push(i)
		}
		for q.Len() > 0 {
			q.Pop()
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

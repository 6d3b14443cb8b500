package mem

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func TestBudgetMatchesModel(t *testing.T) {
	type user struct {
		size    int64
		claim   *Claim
		granted bool
	}
	for seed := range uint64(50) {
		const limit = 100
		random, b := rand.New(rand.NewPCG(seed, 0)), NewBudget(limit)
		var holding, waiting []*user
		used := func() (sum int64) {
			for _, u := range holding {
				sum += u.size
			}
			return sum
		}
		fits := func(u *user) bool { return used() == 0 || used()+u.size <= limit }
		remove := func(from *[]*user) *user {
			i := random.IntN(len(*from))
			u := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return u
		}
		for range 500 {
			u := &user{size: 1 + random.Int64N(1<<random.IntN(8))}
			switch op := random.IntN(6); {
			case op == 0:
				if u.granted = b.TryTake(u.size); u.granted != (len(waiting) == 0 && fits(u)) {
					t.Fatalf("seed %d: TryTake(%d) is %v with %d used and %d waiting", seed, u.size, u.granted, used(), len(waiting))
				} else if u.granted {
					holding = append(holding, u)
				}
			case op <= 2:
				u.claim = b.Wait(u.size, func() { u.granted = !u.granted })
				waiting = append(waiting, u)
			case op == 3 && len(waiting) > 0:
				claim := remove(&waiting).claim
				b.Cancel(claim)
				b.Cancel(claim)
			case len(holding) > 0:
				if u = remove(&holding); u.claim != nil && op == 4 {
					b.Cancel(u.claim)
					b.Cancel(u.claim)
				} else {
					b.Return(u.size)
				}
			}
			for len(waiting) > 0 && fits(waiting[0]) {
				holding, waiting = append(holding, waiting[0]), waiting[1:]
			}
			if b.Used() != used() || slices.ContainsFunc(holding, func(u *user) bool { return !u.granted }) ||
				slices.ContainsFunc(waiting, func(u *user) bool { return u.granted }) {
				t.Fatalf("seed %d: %d bytes are used, want %d, or the wrong claims were granted", seed, b.Used(), used())
			}
		}
	}
}

func TestHugeClaimDoesNotOverflow(t *testing.T) {
	if b := NewBudget(100); !b.TryTake(1) || b.TryTake(math.MaxInt64) {
		t.Errorf("%d bytes are used", b.Used())
	}
}

func TestNilBudgetHasNoBound(t *testing.T) {
	var b *Budget
	granted := false
	b.Cancel(b.Wait(1<<40, func() { granted = true }))
	b.Return(1)
	if !granted || !b.TryTake(1<<40) || b.Used() != 0 {
		t.Errorf("granted %v, used %d", granted, b.Used())
	}
}

func TestBudgetFromManyGoroutines(t *testing.T) {
	const limit = 10
	b := NewBudget(limit)
	var held atomic.Int64
	var wg sync.WaitGroup
	for size := range int64(8) {
		wg.Go(func() {
			granted := make(chan bool, 1)
			for range 200 {
				b.Wait(size, func() { granted <- true })
				<-granted
				if n := held.Add(size); n > limit {
					t.Errorf("%d bytes are held", n)
				}
				held.Add(-size)
				b.Return(size)
			}
		})
	}
	if wg.Wait(); b.Used() != 0 {
		t.Errorf("%d bytes are still used", b.Used())
	}
}

package mem

import (
	"maps"
	"math"
	"math/bits"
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
			// Any line may be next, but only with its first claim, and only if that fits.
			heads := map[int]*user{}
			waiting = slices.DeleteFunc(waiting, func(u *user) bool {
				switch class := bits.Len64(uint64(u.size)); {
				case u.granted && (heads[class] != nil || !fits(u)):
					t.Fatalf("seed %d: %d bytes were granted out of turn, or with %d used", seed, u.size, used())
				case u.granted:
					holding = append(holding, u)
				case heads[class] == nil:
					heads[class] = u
				}
				return u.granted
			})
			blocked := slices.ContainsFunc(slices.Collect(maps.Values(heads)), func(u *user) bool { return !fits(u) })
			if b.Used() != used() || slices.ContainsFunc(holding, func(u *user) bool { return !u.granted }) || len(waiting) > 0 && !blocked {
				t.Fatalf("seed %d: %d bytes are used, want %d, or the wrong claims were granted", seed, b.Used(), used())
			}
		}
	}
}

func TestClaimsOfUnlikeSizesShareTheBytes(t *testing.T) {
	const small, huge = 10, 100
	for _, tc := range []struct{ crowd, lone, mostAhead int64 }{{huge, small, 1}, {small, huge, huge / small}} {
		b, order := NewBudget(huge), []int64(nil)
		b.TryTake(huge)
		for _, size := range append(slices.Repeat([]int64{tc.crowd}, 1000), tc.lone) {
			b.Wait(size, func() { order = append(order, size) })
		}
		for b.Used() > 0 {
			b.Return(b.Used())
		}
		if ahead := slices.Index(order, tc.lone); len(order) != 1001 || int64(ahead) > tc.mostAhead {
			t.Errorf("of %d claims, %d of %d bytes went before the one of %d", len(order), ahead, tc.crowd, tc.lone)
		}
	}
}

func TestShortageIsReported(t *testing.T) {
	b, told := NewBudget(10), 0
	b.OnShortage(func() { told++ })
	expect := func(wantTold int, wantReturned int64, wantShort bool) {
		t.Helper()
		if returned, short := b.Turnover(); told != wantTold || returned != wantReturned || short != wantShort {
			t.Errorf("told %d times, with %d bytes returned and short %t", told, returned, short)
		}
	}
	b.Wait(10, func() {})
	expect(0, 0, false)
	b.TryTake(1)
	expect(1, 0, true)
	b.Wait(5, func() {})
	b.Return(4)
	expect(2, 4, true)
	b.Return(1)
	expect(2, 5, false)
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

package quota

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
)

func newQuota(limit int64) *Quota { return New(limit, func() {}) }

func TestEachUseKeepsItsShareAndAllStayWithinTheLimit(t *testing.T) {
	const limit = 1600
	r, q := rand.New(rand.NewPCG(1, 2)), newQuota(limit)
	var held [uses]int
	for range 100_000 {
		use, n := Use(r.IntN(int(uses))), 1+r.IntN(200)
		switch {
		case r.IntN(3) == 0:
			n = min(n, held[use])
			q.Give(use, n)
			held[use] -= n
		case q.TryTake(use, n):
			held[use] += n
		case held[use]+n <= limit/shares:
			t.Fatalf("use %d was refused %d bytes of its own share, with %v held", use, n, held)
		}
		if replies, others := q.Held(); replies+others > limit || int64(held[use]) > q.Most(use) {
			t.Fatalf("%v are held", held)
		}
	}
}

func TestOneClaimOfAnySizeIsGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, granted := newQuota(1600), false
		if q.Claim(Requests, 5000, nil) != nil {
			t.Fatal("a message beyond the quota has to wait for ever")
		}
		q.Claim(Requests, 5000, func(*Claim) { granted = true })
		synctest.Wait()
		if granted || !q.Short() || q.TryTake(Requests, 1) {
			t.Fatal("a second did not wait")
		}
		q.Give(Requests, 5000)
		synctest.Wait()
		if !granted || q.Short() {
			t.Fatal("the second still waits")
		}
	})
}

func TestSmallClaimsPassALargeOneForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQuota(16)
		q.Take(Requests, 100)
		var order []int
		claim := func(n int) { q.Claim(Requests, n, func(*Claim) { order = append(order, n) }) }
		claim(240)
		for last := 100; len(order) < 5; last = order[len(order)-1] {
			claim(100)
			q.Give(Requests, last)
			synctest.Wait()
		}
		if want := []int{100, 100, 100, 240, 100}; !slices.Equal(order, want) {
			t.Errorf("got %v, want %v", order, want)
		}
	})
}

func TestASmallClaimPassesACrowdOfLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQuota(1600)
		for range 10 {
			q.Claim(Requests, 800, func(*Claim) {})
		}
		q.Give(Requests, 800)
		synctest.Wait()
		granted := false
		q.Claim(Requests, 50, func(*Claim) { granted = true })
		synctest.Wait()
		if !granted {
			t.Error("it waits, though it fits")
		}
	})
}

func TestCancelGivesBackAPlaceOrTheBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQuota(16)
		q.Take(Awaited, 100)
		first, second := q.Claim(Awaited, 10, func(*Claim) { t.Error("a cancelled claim was granted") }), q.Claim(Awaited, 20, func(*Claim) {})
		q.Cancel(first)
		q.Give(Awaited, 100)
		synctest.Wait()
		_, granted := q.Held()
		q.Cancel(second)
		if _, left := q.Held(); granted != 20 || left != 0 {
			t.Errorf("%d bytes were granted, and %d are left", granted, left)
		}
	})
}

func TestRepliesOverdrawOnlySoFar(t *testing.T) {
	const limit = 1 << 30
	q := newQuota(limit)
	if !q.TakeForReply(limit) || q.FewReplies() || !q.TakeForReply(limit) || !q.Short() || q.TakeForReply(1) {
		t.Fatal("the overdraft is not as large as the quota")
	}
	freed := q.AwaitReplyRoom(0)
	q.Give(Replies, 2*limit)
	<-freed
	if q.AwaitReplyRoom(0) != nil || !q.FewReplies() {
		t.Error("there is no room in an empty quota")
	}
}

package rpc

import "github.com/verbatim-rpc/verbatim/transports/mem"

// A source says where room for a reply came from.
type source uint8

const (
	fromNowhere source = iota // the call or the connection ended first
	fromBudgets
	fromSmall
)

// A wait says what ends a wait for the budgets, besides their room and the connection's end.
type wait struct {
	cancel <-chan struct{}
	// fits, if set, tries the room for small replies, at first and after each signal of
	// freed. That keeps moving while unread streams hold the budgets, perhaps for ever.
	fits  func() bool
	freed chan struct{}
}

func (r *replyRoom) awaitReply(cost int64, streamed bool, cancel <-chan struct{}) source {
	w := wait{cancel: cancel}
	if cost <= smallReply {
		w.fits, w.freed = func() bool { return r.fitSmall(cost, streamed) }, r.freed
		if streamed {
			w.freed = r.freedForStreams
		}
	}
	r.claims.Add(1)
	defer r.claims.Add(-1)
	r.waiting.Add(cost)
	defer r.waiting.Add(-cost)
	return r.await(cost, w)
}

// await takes n bytes of both budgets, unless w ends first. Its caller counts in claims.
func (r *replyRoom) await(n int64, w wait) source {
	if w.fits != nil && w.fits() {
		return fromSmall
	}
	r.repay() // an idle loan would keep out a reply that has to go alone
	if from := r.awaitBudget(r.own, n, w); from != fromBudgets {
		return from
	}
	r.sharedClaims.Add(1)
	defer r.sharedClaims.Add(-1)
	from := r.awaitBudget(r.shared, n, w)
	if from != fromBudgets {
		r.own.Return(n)
	}
	return from
}

func (r *replyRoom) awaitBudget(b *mem.Budget, n int64, w wait) source {
	granted := make(chan struct{})
	claim := b.Wait(n, func() { close(granted) })
	for from := fromNowhere; ; {
		select {
		case <-granted:
			return fromBudgets
		case <-w.freed:
			if !w.fits() {
				continue
			}
			from = fromSmall
			signal(w.freed) // there may be room for the next too
		case <-r.closed:
		case <-w.cancel:
		}
		b.Cancel(claim)
		return from
	}
}

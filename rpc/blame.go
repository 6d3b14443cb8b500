package rpc

import (
	"cmp"
	"slices"
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// leastDebt is the least that a connection is ended for.
	leastDebt = 32 << 10
	// Stalled connections are to blame for a budget if they have one of blameShares of
	// what is taken. Otherwise it waits for handlers, and ending them would not help.
	blameShares = 8
)

// An account is a connection's holdings at one time.
type account struct {
	transports.Holdings
	// requests and replies are the bytes of each budget that wait for the client.
	requests, replies int64
	progress          int64
	wantsReplies      bool
}

func (c *serverConn) account() account {
	h, r := c.transport.Stats().Holdings, &c.replies
	return account{
		Holdings: h, requests: int64(h.Awaited) + r.pinned.Load(), replies: r.borrowed.Load() + r.large.Load(),
		progress: int64(h.Moved) + r.left.Load(), wantsReplies: r.sharedClaims.Load() > 0,
	}
}

// owes returns what has waited for the client since then, and whether that is stalled.
func (a account) owes(then account) (requests, replies debt) {
	of := func(bytes int64) debt {
		return debt{bytes, bytes >= leastDebt && a.progress-then.progress < bytes/stallRounds}
	}
	return of(min(then.requests, a.requests)), of(min(then.replies, a.replies))
}

type debt struct {
	bytes   int64
	stalled bool
}

// overflows reports whether handlers that were running have returned more than a whole
// budget of replies for which a connection has no room.
func (w *warden) overflows(c *serverConn) bool {
	return c.replies.waiting.Load() > w.server.cfg.maxMemory
}

// judge ends the connections that were at fault during a round, and waits for that.
func (w *warden) judge(before, after map[*serverConn]account, requests, replies *budgetWatch) {
	var wantRequests, wantReplies int
	var stalledRequests, stalledReplies int64
	for c, now := range after {
		wantRequests, wantReplies = wantRequests+count(now.Wanting), wantReplies+count(now.wantsReplies)
		if owesRequests, owesReplies := now.owes(before[c]); owesRequests.stalled || owesReplies.stalled {
			stalledRequests, stalledReplies = stalledRequests+int64(now.Held), stalledReplies+now.replies
		}
	}
	var culprits []debtor
	var largest debtor
	for c, now := range after {
		owesRequests, owesReplies := now.owes(before[c])
		d := debtor{conn: c}
		if requests.blames(stalledRequests) && wantRequests > count(now.Wanting) {
			d.held += int64(now.Held)
		} else {
			owesRequests = debt{}
		}
		if replies.blames(stalledReplies) && wantReplies > count(now.wantsReplies) || w.overflows(c) {
			d.held += now.replies + c.replies.waiting.Load()
		}
		switch {
		case d.held < leastDebt:
		case owesRequests.stalled || owesReplies.stalled:
			culprits = append(culprits, d)
		case d.held > largest.held && max(owesRequests.bytes, owesReplies.bytes) >= leastDebt:
			largest = d
		}
	}
	// A client can hide a stalled call behind the progress of others, but not for ever.
	if largest.conn != nil && max(requests.stalls, replies.stalls) > stallRounds {
		culprits = append(culprits, largest)
	}
	var ending sync.WaitGroup
	for _, d := range worst(culprits) {
		ending.Go(func() { w.evict(d) })
	}
	ending.Wait()
}

// A debtor is a connection, and what it holds of the budgets that are stalled.
type debtor struct {
	conn *serverConn
	held int64
}

// worst leaves out the smallest debtors, up to an eighth of what all hold. A client that
// has been unlucky for a round is likely among those.
func worst(all []debtor) []debtor {
	var total int64
	for _, d := range all {
		total += d.held
	}
	slices.SortFunc(all, func(a, b debtor) int { return cmp.Compare(a.held, b.held) })
	for spare := total / 8; len(all) > 0 && all[0].held <= spare; all = all[1:] {
		spare -= all[0].held
	}
	return all
}

func (w *warden) evict(d debtor) {
	w.server.logger().Warn("rpc: ending a connection whose client holds up memory that is needed; if it is only slow, raise rpc.MaxMemory",
		"peer", d.conn.transport.Info().Peer, "bytes", d.held)
	_ = d.conn.transport.Close() // the client is gone either way
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

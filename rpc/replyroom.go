package rpc

import "github.com/verbatim-rpc/verbatim/transports/mem"

const (
	// Smaller replies are bounded by their number alone, and so take no shared lock.
	leastCountedReply = 4 << 10
	// A connection gets one of replyShares, so a client that stops reading stalls no other.
	replyShares = 4
)

// A replyRoom bounds the sealed copies of the replies that one client has yet to
// take. Without it, small requests for one large value could fill the server.
type replyRoom struct {
	own, shared *mem.Budget
	// closed is closed when the connection has ended.
	closed chan struct{}
}

func newReplyRoom(s *Server) *replyRoom {
	return &replyRoom{mem.NewBudget(s.cfg.maxMemory / replyShares), s.sealedReplies, make(chan struct{})}
}

// take waits for n bytes, and returns false if the connection ends first.
func (r *replyRoom) take(n int64) bool {
	if !r.await(r.own, n) {
		return false
	}
	if !r.await(r.shared, n) {
		r.own.Return(n)
		return false
	}
	return true
}

func (r *replyRoom) await(b *mem.Budget, n int64) bool {
	if b.TryTake(n) {
		return true
	}
	granted := make(chan struct{})
	claim := b.Wait(n, func() { close(granted) })
	select {
	case <-granted:
		return true
	case <-r.closed:
		b.Cancel(claim)
		return false
	}
}

func (r *replyRoom) give(n int64) {
	r.shared.Return(n)
	r.own.Return(n)
}

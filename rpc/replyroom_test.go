package rpc

import (
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/verbatim-rpc/verbatim/transports"
)

const testMemory = 8 << 20

// A stillConn is a connection on which nothing moves.
type stillConn struct {
	transports.Conn // nil
	holdings        transports.Holdings
	handler         transports.Handler
	closing         sync.Once
}

func (c *stillConn) Start(h transports.Handler) { c.handler = h }
func (*stillConn) Info() transports.Info        { return transports.Info{} }
func (c *stillConn) Stats() transports.Stats    { return transports.Stats{Holdings: c.holdings} }

func (c *stillConn) Close() error {
	c.closing.Do(func() { c.handler.OnClose(transports.ErrClosed) })
	return nil
}

func newStillServer(t *testing.T) *Server {
	s := NewServer(MaxMemory(testMemory), Logger(slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func addStillConn(s *Server, h transports.Holdings) *serverConn {
	c := newServerConn(s, &stillConn{holdings: h})
	s.adopt(c)
	return c
}

// takeReply returns the ticket of a call's last message, once that has room.
func takeReply(c *serverConn, size int) *ticket {
	p := &parcel{size: size}
	c.replies.take(p, new(replyGauge), new(booking), false, func() <-chan struct{} { return nil })
	return &p.ticket
}

// A call borrows while small replies are queued, and those may leave before the loan is made.
func TestALoanEndsWithALargeReply(t *testing.T) {
	for _, size := range []int{1 << 20, testMemory} { // the second has to go alone
		synctest.Test(t, func(t *testing.T) {
			s := newStillServer(t)
			c := addStillConn(s, transports.Holdings{})
			c.replies.borrow()
			go func() { takeReply(c, size).release() }()
			if synctest.Wait(); ReplyMemory(s) != 0 {
				t.Errorf("after a reply of %d bytes, %d are still taken", size, ReplyMemory(s))
			}
		})
	}
}

// A goroutine in Recv can book for a call whose handler has just returned.
func TestBookingsEndWithTheirConnection(t *testing.T) {
	const size = 1 << 20
	s := newStillServer(t)
	c := addStillConn(s, transports.Holdings{})
	var before, after booking
	c.replies.tryTake(2 * size)
	c.replies.book(&before, size)
	_ = c.transport.Close()
	c.replies.book(&after, size)
	if taken, left := ReplyMemory(s), c.replies.redeem(&before)+c.replies.redeem(&after); taken != 0 || left != 0 {
		t.Errorf("%d bytes are still taken, and %d could be given back again", taken, left)
	}
}

func TestASmallReplyWaitsOnlyForOtherSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = smallReply - replyCost
		c := addStillConn(newStillServer(t), transports.Holdings{})
		takeReply(c, testMemory)
		tickets := make(chan *ticket, 5)
		for range cap(tickets) {
			go func() { tickets <- takeReply(c, size) }()
		}
		for left := cap(tickets); left > 0; left-- {
			if synctest.Wait(); len(tickets) != min(left, ownReplies/smallReply) {
				t.Fatalf("of %d replies, %d have room", left, len(tickets))
			}
			(<-tickets).release()
		}
	})
}

package group

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/chain"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// relayTimeout is how long a member tries to reach the next one in a chain.
const relayTimeout = 3 * time.Second

// A sink is a member's end of a feed of any mode.
type sink interface {
	Failed() <-chan error
	Close()
}

// A subscription is a member's part in one feed.
type subscription struct {
	id   uint64
	mode mcast.Mode
	sink sink
	// connect takes the sender's note of that name.
	connect func(*note) error
	calls   assembler
	// heard says that the sender's probe has arrived.
	heard atomic.Bool
	// watcher reports a failure, until left is closed.
	watcher sync.WaitGroup
	left    chan struct{}
}

// actOnFeed answers a note about a feed. A feed's failure leaves the connection alone.
func (r *Receiver) actOnFeed(n *note) (answer note) {
	var err error
	switch s := r.feed; {
	case n.Kind == notePrepare:
		r.leaveFeed()
		answer, err = r.prepare(n)
	case s == nil || n.Feed != s.id:
		answer.Error = "it has no such feed"
	case n.Kind == noteConnect:
		err = r.connect(s, n)
	case n.Kind == noteHeard:
		answer.Heard = s.heard.Load()
	case n.Kind == noteLeave:
		r.leaveFeed()
	}
	if err != nil {
		r.leaveFeed()
		answer.Error = err.Error()
	}
	return answer
}

// prepare opens a relay, or a queue pair on the device that the connection uses.
func (r *Receiver) prepare(n *note) (offer note, _ error) {
	host, s := &r.host, &subscription{id: n.Feed, mode: n.Mode, left: make(chan struct{})}
	if n.Mode == mcast.Chain {
		relay := host.Server.Relays.NewRelay()
		s.sink, offer.Hop = relay, &chain.Hop{Ticket: relay.Ticket()}
		s.connect = func(n *note) error { return r.connectRelay(relay, n.Hop, s.calls.take) }
	} else {
		end, err := mcast.NewReceiver(mcast.FeedOptions{Mode: n.Mode, Options: host.Options, Transports: host.Transports}, host.Conn.Info(), n.Terms)
		if err != nil {
			return offer, err
		}
		s.sink, offer.Endpoint = end, end.Endpoint()
		s.connect = func(n *note) error { return end.Connect(n.Terms, n.Endpoint, s.calls.take) }
	}
	r.feed = s
	s.watcher.Go(func() {
		var err error
		select {
		case err = <-s.sink.Failed():
		case <-s.left:
			if len(s.sink.Failed()) > 0 {
				err = <-s.sink.Failed()
			}
		}
		if err != nil && !errors.Is(err, chain.ErrBroken) { // which is another member's doing
			r.notes.Queue(note{Kind: noteFailed, Feed: s.id, Error: err.Error()}.message())
			host.Conn.Wake()
		}
	})
	return offer, nil
}

func (r *Receiver) connectRelay(relay *chain.Relay, next *chain.Hop, take func([]byte) error) error {
	if next != nil {
		if err := r.host.RelayTo.Check(next.Address, r.host.Conn.Info()); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(r.life, relayTimeout)
	defer cancel()
	return relay.Connect(ctx, next, r.host.Options.PeerTimeout, take)
}

func (r *Receiver) connect(s *subscription, n *note) error {
	guard, err := newReceiverGuard(n)
	switch {
	case err != nil:
		return err
	case s.calls.admit != nil:
		return violation("it connected a feed twice")
	case (n.Key == nil || n.OwnKey == nil) && needsKeys(s.mode, r.host.Conn.Info()):
		return violation("it would let others read or forge the calls of a member that requires TLS")
	}
	s.calls = assembler{guard: guard, borrow: r.host.Borrow, admit: r.admit, abandon: r.drop, deliver: func(a arrival) {
		s.heard.Store(true)
		r.deliver(a)
	}}
	return s.connect(n)
}

func (r *Receiver) leaveFeed() {
	if s := r.feed; s != nil {
		r.feed = nil
		close(s.left)
		s.watcher.Wait()
		s.sink.Close()
		s.calls.close()
	}
}

// admit charges a call that a feed has begun to bring. A feed cannot be pushed
// back, so it fails if there is no room, and the connection takes over.
func (r *Receiver) admit(p prefix) error {
	most := r.host.Limits.MaxMessage
	if p.number == 0 {
		most = probeSize
	}
	if p.body > most || p.header > core.MaxHeader(r.host.Limits, true) {
		return violation("it sent a call of %d bytes with a header of %d", p.body, p.header)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.charged >= 2*feedWindow {
		return violation("it sent more than its window")
	}
	if !r.host.Quota.TryTake(quota.ReadAhead, int(p.cost())) {
		return errors.New("the server's rpc.MaxMemory is used up")
	}
	r.charged += p.cost()
	return nil
}

// deliver queues a call from a feed. It may be early, since those before it may come by unicast.
func (r *Receiver) deliver(a arrival) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.number < r.next || r.fed.Len() > 0 && a.number <= r.fed.At(r.fed.Len()-1).number {
		r.dropLocked(a)
		return
	}
	r.fed.Push(a)
	if a.number == r.next {
		r.resume()
	}
}

func (r *Receiver) drop(a arrival) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropLocked(a)
}

func (r *Receiver) dropLocked(a arrival) {
	a.Buffer.Release()
	r.refundFed(int(a.cost))
}

func (r *Receiver) refundFed(cost int) {
	r.charged -= int64(cost)
	r.host.Quota.Give(quota.ReadAhead, cost)
}

// dropFed is for a receiver that has ended and has left its feed.
func (r *Receiver) dropFed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.fed.Len() > 0 {
		r.dropLocked(r.fed.Pop())
	}
}

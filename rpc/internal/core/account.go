package core

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// sweepEvery is how often an account that is short of memory looks at its connections.
	sweepEvery = time.Second
	// stallLimit is how long a connection may hold memory that others need without any progress.
	stallLimit = 10 * time.Second
	// An evicted connection that holds nothing stays for evictedLinger, so that a paused client
	// can still read why.
	evictedLinger = time.Minute
)

// An Account is the quota of a server or a client, and the connections that share it.
type Account struct {
	*quota.Quota
	// OnEvict, if set before the first connection, hears of each Conn that is closed for its memory.
	OnEvict func(transports.Info, error)
	// refused says that the quota has refused someone since the last sweep.
	refused atomic.Bool

	mu    sync.Mutex
	conns map[sharer]struct{}
	// timer is set while sweeps go on.
	timer *time.Timer
}

// A sharer is a Conn or a Holder.
type sharer interface {
	review(short bool, fairCredit int) (held int64)
	evict(held int64)
}

// NewAccount returns an account of limit bytes.
func NewAccount(limit int64) *Account {
	a := &Account{conns: make(map[sharer]struct{})}
	a.Quota = quota.New(limit, a.onRefusal)
	return a
}

func (a *Account) add(c sharer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.conns[c] = struct{}{}
}

func (a *Account) remove(c sharer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.conns, c)
}

func (a *Account) onRefusal() {
	if a.refused.Load() || a.refused.Swap(true) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		a.timer = time.AfterFunc(sweepEvery, a.sweep)
	}
}

// sweep takes back credit that is unused or unfair, and closes stalled connections as a last resort.
func (a *Account) sweep() {
	a.mu.Lock()
	conns := slices.Collect(maps.Keys(a.conns))
	a.mu.Unlock()
	short, fair := a.Short(), math.MaxInt
	if a.HalfFull(quota.Credit) {
		fair = int(a.Most(quota.Credit)) / max(len(conns), 1)
	}

	type holder struct {
		conn sharer
		held int64
	}
	var stalled []holder
	var sum int64
	for _, c := range conns {
		if held := c.review(short, fair); held > 0 {
			stalled, sum = append(stalled, holder{c, held}), sum+held
		}
	}
	// If they hold little, it is handlers that others are waiting for.
	if sum >= a.Share() {
		slices.SortFunc(stalled, func(x, y holder) int { return cmp.Compare(y.held, x.held) })
		for freed := int64(0); freed < a.Share(); stalled = stalled[1:] {
			stalled[0].conn.evict(stalled[0].held)
			freed += stalled[0].held
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if (a.refused.Swap(false) || short) && len(a.conns) > 0 {
		a.timer.Reset(sweepEvery)
	} else {
		a.timer = nil
	}
}

// progress tells a slow connection from a stalled one.
type progress struct {
	// moved counts the chunks and the full records that have moved, and messages the messages.
	moved, messages uint64
	// These are as the last sweep found them. stalls counts the sweeps without progress.
	sweptMoved, sweptMessages uint64
	stalls                    int
}

// sweep reports whether no message has passed since the last sweep, and whether nothing has moved.
// The link's own count of progress is byLink.
func (p *progress) sweep(byLink uint64) (idle, still bool) {
	moved := p.moved + byLink
	idle, still = p.messages == p.sweptMessages, moved == p.sweptMoved
	p.sweptMoved, p.sweptMessages = moved, p.messages
	return idle, still
}

// overdue takes what is held for a peer that has moved nothing while the quota is short, or else 0.
// It returns that once it has lasted for stallLimit.
func (p *progress) overdue(held int, idle, inTransit bool) int64 {
	// Small calls are no excuse for a large message that stands still.
	if held == 0 || !idle && !inTransit {
		p.stalls = 0
		return 0
	}
	p.stalls++
	if time.Duration(p.stalls)*sweepEvery < stallLimit {
		return 0
	}
	return int64(held)
}

// review is a connection's part in a sweep. It returns what it holds for a client that has
// stalled for too long while the quota is short.
func (c *Conn) review(short bool, fairCredit int) int64 {
	moved := c.link.Stats().Progress
	c.mu.Lock()
	defer c.unlock()
	idle, still := c.sweep(moved)
	for class := range c.allowances {
		if idle || short || c.allowances[class].target > fairCredit {
			c.lower(class)
		}
	}
	held, inTransit := 0, false
	if short && still && c.serves() && !c.closing {
		held, inTransit = c.heldForPeer()
	}
	return c.overdue(held, idle, inTransit)
}

// heldForPeer returns the memory that only the peer can free, and whether any is for messages
// that could be moving.
func (c *Conn) heldForPeer() (held int, inTransit bool) {
	moving := c.replies + c.charge.size
	for _, id := range c.offers.Keys() {
		moving += c.offers.Get(id).grant.size
	}
	for i := range c.landings.Len() {
		if a := c.landings.At(i).arrival; a != nil && a.stream == nil {
			moving += a.charge.size / a.chunks
		}
	}
	for _, id := range c.streams.Keys() {
		s := c.streams.Get(id)
		moving += s.grant.size
		for i := 0; s.incomplete > 0 && i < s.inbox.Len(); i++ {
			if d := s.inbox.At(i); d.arrival != nil {
				moving += d.charge.size
			}
		}
		if !s.Unary && (s.awaitsPeer() || s.unsent > 0) {
			held += s.goroutine.size + s.kept.size + s.unsent
		}
	}
	return held + moving, moving > 0
}

// awaitsPeer reports whether a stream's reader is waiting, and not for memory.
func (s *Stream) awaitsPeer() bool { return s.waiting && s.claim == nil }

// evict ends the calls of a stalled connection, tells the client why, and closes it.
func (c *Conn) evict(held int64) {
	reason := evictionError(held)
	if report := c.cfg.Account.OnEvict; report != nil {
		report(c.cfg.Info, reason)
	}
	c.mu.Lock()
	defer c.unlock()
	c.doInLink(func() {
		if c.closing {
			return
		}
		c.closing = true
		draining := !c.refuse(reason)
		c.endStreams(reason)
		for i := range c.inLinkCount {
			if m := c.chunks.At(i).message; m != nil && c.pinner == nil {
				c.detachChunks(m, false)
			}
		}
		c.dropPartial()
		c.closeCredit()
		c.writeFrame(&frame{kind: frameClose, header: uint32(len(reason.Error()))})
		c.writeBytes([]byte(reason.Error()))
		linger := evictedLinger
		if left, _ := c.heldForPeer(); draining || left > 0 && (c.replies > maxBacklog || c.placed > 0) {
			linger = sweepEvery
		}
		c.setTimer(linger, func() { _ = c.Close() }) // its calls have heard
	})
}

func evictionError(held int64) error {
	return fmt.Errorf("the server was short of memory, and this connection held %d KiB of its rpc.MaxMemory without progress for %v",
		held>>10, stallLimit)
}

func (c *Conn) setTimer(d time.Duration, f func()) {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer = time.AfterFunc(d, f)
}

// Package core is the connection that carries calls over a [transports.Link]. It owns the
// streams, their flow control, sealing and the memory account, under one lock.
// docs/architecture.md explains the rules, and docs/wire.md has the bytes.
package core

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

var (
	// ErrCancelled is returned by a wait whose cancel channel was closed.
	ErrCancelled = errors.New("the wait was cancelled")
	// ErrEnded is returned for a stream that this end or the peer has finished with.
	ErrEnded = errors.New("the stream has ended")
	// ErrDraining is why a connection whose server is shutting down takes no new calls.
	ErrDraining = errors.New("the server is shutting down")
)

// Config describes one end.
type Config struct {
	// Info is the link's, with what set-up has added.
	Info    transports.Info
	Limits  transports.Limits
	Account *Account

	// Accept is set at a server. It is called under the connection's lock with the header
	// that opens a stream, and the number of those that are open. It returns a stream that
	// has a Handler, or else a small message that refuses the call.
	Accept func(header []byte, end bool, open int) (*Stream, *Message)
	// Borrow has a server's requests delivered in pool buffers.
	Borrow bool
	// TimeCalls has a server give each stream a Clock.
	TimeCalls bool
	// Done, if set, is called on a new goroutine when the connection has ended and its
	// handlers have finished.
	Done func()
}

// A Conn is one end of a connection. Its methods are safe for concurrent use.
type Conn struct {
	cfg   Config
	link  transports.Poller
	quota *quota.Quota
	// copies says that the link cannot give memory back early, and so gets copies.
	copies bool
	seals  *seals // nil in the clear
	// These are the link, if it is one and sees the application's memory.
	pinner   transports.Pinner
	accessor transports.Accessor
	// pending is written under mu.
	pending atomic.Uint32
	// greeted is closed at the peer's first frame, refusing when refusal is set, and ended
	// when cause is.
	greeted, refusing, ended chan struct{}

	mu sync.Mutex
	// inLink says that the link is the caller, and wake that it is to be woken.
	inLink, wake   bool
	streams        idmap.Map[streamID, Stream]
	lastID         streamID
	refusal, cause error
	// closing says that the link is being closed, or soon will be.
	closing bool
	timer   *time.Timer
	pong    chan struct{}
	nudger  nudger
	watch   *watch // nil unless it is watched

	recordsOut
	recordsIn
	sender
	receiver
	chunksOut
	chunksIn
	handlers
	futures
	progress
	// remote is made for the first region or operation.
	remote *remote
}

// New returns a connection that owns link, unless there is an error. Start it next.
func New(link transports.Link, cfg Config) (*Conn, error) {
	c := &Conn{
		cfg: cfg, quota: cfg.Account.Quota,
		greeted: make(chan struct{}), refusing: make(chan struct{}), ended: make(chan struct{}),
	}
	poller, ok := link.(transports.Poller)
	if !ok {
		poller, c.copies = plainLink{link}, true
	}
	c.link = poller
	c.recordSize, c.chunkSize = link.Sizes()
	if min(c.recordSize, c.chunkSize) < transports.MinSize {
		return nil, errors.New("the transport's records or chunks are smaller than transports.MinSize")
	}
	if cfg.Info.Sealed {
		var err error
		if c.seals, err = newSeals(cfg.Info.TLS, c.serves()); err != nil {
			return nil, err
		}
		c.overhead = tagSize
	} else {
		c.useDevice(link)
	}
	return c, nil
}

// Start greets the peer, and begins to receive.
func (c *Conn) Start() {
	c.cfg.Account.add(c)
	c.mu.Lock()
	c.greet()
	c.wake = false
	c.mu.Unlock()
	c.link.Start(c)
	c.enrol()
}

func (c *Conn) serves() bool { return c.cfg.Accept != nil }

// Info says how the connection is made.
func (c *Conn) Info() transports.Info { return c.cfg.Info }

// Stats describes its traffic.
func (c *Conn) Stats() transports.Stats { return c.link.Stats() }

// Greeted is closed once the peer has started its end.
func (c *Conn) Greeted() <-chan struct{} { return c.greeted }

// Refusing is closed once the connection takes no more calls.
func (c *Conn) Refusing() <-chan struct{} { return c.refusing }

// Ended is closed once the connection has ended. Cause then says why.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

// Cause says why the connection ended.
func (c *Conn) Cause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

// Close ends the connection, and drops what has not been sent.
func (c *Conn) Close() error { return c.link.Close() }

// Ping returns a channel that is closed when the peer's process has answered.
func (c *Conn) Ping() <-chan struct{} {
	c.mu.Lock()
	defer c.unlock()
	if c.pong == nil {
		c.pong = make(chan struct{})
		c.control(frame{kind: framePing})
	}
	return c.pong
}

// Drain has the client start no more calls, and close the connection after its last. A
// server closes it too, once it has had nothing to do for linger.
func (c *Conn) Drain(linger time.Duration) {
	c.mu.Lock()
	defer c.unlock()
	c.refuse(ErrDraining)
	if c.serves() && c.cause == nil {
		c.control(frame{kind: frameDrain})
		c.watchDrain(linger)
	}
	c.checkIdle()
}

// refuse makes err the error of new calls, and reports whether they were taken until now.
func (c *Conn) refuse(err error) bool {
	if c.refusal != nil {
		return false
	}
	c.refusal = err
	close(c.refusing)
	return true
}

// checkIdle acts if the last stream of an ending connection is gone.
func (c *Conn) checkIdle() {
	switch {
	case c.refusal == nil || c.streams.Len() > 0:
	case c.cause != nil:
		Conns.Remove(c)
		if c.cfg.Done != nil {
			go c.cfg.Done()
			c.cfg.Done = nil
		}
	case !c.serves() && !c.closing:
		c.closing = true
		go c.Close() // which tells the server that all its replies have arrived
	}
}

// Closed implements [transports.Endpoint].
func (c *Conn) Closed(cause error) {
	c.cfg.Account.remove(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cause, c.closing = cause, true
	if c.timer != nil {
		c.timer.Stop()
	}
	c.refuse(cause)
	c.closeChunksOut()
	c.endStreams(cause)
	c.closeRemote()
	c.closeChunksIn()
	c.closeRecords()
	c.closeCredit()
	c.pending.Store(0)
	close(c.ended)
	c.checkIdle()
}

func (c *Conn) endStreams(cause error) {
	for _, id := range c.offers.Keys() {
		c.withdrawOffer(c.offers.Take(id))
	}
	for _, id := range c.streams.Keys() {
		c.end(c.streams.Get(id), cause)
	}
}

// Pending implements [transports.Endpoint].
func (c *Conn) Pending() transports.Pending { return transports.Pending(c.pending.Load()) }

func (c *Conn) setPending(what transports.Pending, on bool) {
	switch before := c.Pending(); {
	case on && before&what == 0:
		c.pending.Store(uint32(before | what))
		c.wake = true
	case !on && before&what != 0:
		c.pending.Store(uint32(before &^ what))
	}
}

// lockInLink is for the methods that the link calls.
func (c *Conn) lockInLink() {
	c.mu.Lock()
	c.inLink = true
}

// unlock wakes the link if it has something new to take.
func (c *Conn) unlock() {
	if c.release() {
		c.link.Wake()
	}
}

// release unlocks, and reports whether the caller must wake or flush the link.
func (c *Conn) release() (wake bool) {
	wake, c.wake, c.inLink = c.wake, false, false
	c.mu.Unlock()
	return wake
}

// wait unlocks until ready is signalled, or returns false if cancel is closed first.
func (c *Conn) wait(ready chan struct{}, cancel <-chan struct{}) bool {
	defer c.mu.Lock()
	return c.link.Wait(ready, cancel, c.release())
}

// doInLink unlocks, and calls f with the lock as the link would. If the link has ended, it
// has let go of all memory and f is not called.
func (c *Conn) doInLink(f func()) {
	c.unlock()
	defer c.mu.Lock()
	c.link.Do(func() {
		c.lockInLink()
		defer c.unlock()
		f()
	})
}

func (c *Conn) signal(ready chan struct{}) {
	if c.inLink {
		c.link.Signal(ready)
	} else {
		channel.Signal(ready)
	}
}

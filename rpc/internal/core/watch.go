package core

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// maxAsked bounds the calls that a client asks about at once, besides those that it has offered.
const maxAsked = 1024

// Conns has the connections of the process, until they have ended and their handlers have finished.
var Conns observe.Set[*Conn]

// A watch is what a connection keeps for package debug.
type watch struct {
	ends     snapshot.Ends
	sent     observe.Rates
	received uint64
	sweepDue bool
}

func (c *Conn) enrol() {
	c.mu.Lock()
	if c.cause == nil {
		Conns.Add(c)
	}
	c.mu.Unlock()
	if observe.Watching.Load() {
		c.Watch()
	}
}

// Watch has the connection keep what Describe needs, and returns its name.
func (c *Conn) Watch() snapshot.Ends {
	c.mu.Lock()
	defer c.unlock()
	if c.watch == nil {
		local, peer := fmt.Sprint(c.cfg.Info.Local), fmt.Sprint(c.cfg.Info.Peer)
		c.watch = &watch{ends: snapshot.Ends{Side: snapshot.ClientSide, Client: local, Server: peer}}
		if c.serves() {
			c.watch.ends = snapshot.Ends{Side: snapshot.ServerSide, Client: peer, Server: local}
		}
		c.timeAll()
	}
	return c.watch.ends
}

// sample reports whether a watched connection is to time a new call from its start.
func (c *Conn) sample() bool {
	if observe.Sample() {
		return true
	}
	if !c.watch.sweepDue {
		c.watch.sweepDue = true
		observe.SweepSoon(c)
	}
	return false
}

// Sweep implements [observe.Sweeper].
func (c *Conn) Sweep() {
	c.mu.Lock()
	defer c.unlock()
	c.watch.sweepDue = false
	c.timeAll()
}

// calls returns the streams in the order of their numbers, and then the stand-ins.
func (c *Conn) calls() (all []*Stream) {
	for _, id := range c.streams.Keys() {
		all = append(all, c.streams.Get(id))
	}
	for _, id := range c.offers.Keys() {
		all = append(all, c.offers.Get(id))
	}
	return all
}

func (c *Conn) timeAll() {
	for _, s := range c.calls() {
		if s.Clock != nil {
			continue
		}
		c.startClock(s)
		if c.serves() {
			continue
		}
		if s.sent == 0 && s.queue.Len() > 0 {
			(*s.queue.At(0)).flags |= flagTimed
		}
		c.writeFrame(&frame{kind: frameAskTime, flags: flagEnd, stream: s.id})
	}
}

// Probe is Ping for a watched connection. A client first asks what its calls wait for, so the
// answers have come by the pong. heard reports whether anything has arrived since. A server
// leaves a client without calls alone, and returns nil.
func (c *Conn) Probe() (pong <-chan struct{}, heard func() bool) {
	c.mu.Lock()
	if c.serves() && c.streams.Len()+c.offers.Len() == 0 {
		c.mu.Unlock()
		return nil, nil
	}
	c.timeAll()
	// Questions must not pile up for a server that is stopped.
	for i, s := range c.calls() {
		if !c.serves() && c.pong == nil && (i < maxAsked || s.offered && s.sent == 0) {
			s.Clock.SetServerWait(nil)
			c.control(frame{kind: frameAskTime, stream: s.id})
		}
	}
	before := c.watch.received
	c.unlock()
	return c.Ping(), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.watch.received != before
	}
}

// Describe returns a watched connection, its calls that are timed, and a function that draws its curves.
func (c *Conn) Describe() (_ snapshot.Connection, calls []snapshot.Call, curves func() []snapshot.Curve) {
	traffic := observe.Traffic(c.Stats())
	c.mu.Lock()
	defer c.mu.Unlock()
	all, w := c.calls(), c.watch
	for _, s := range all {
		if s.Clock != nil {
			call := c.describeCall(s)
			call.Wait, call.Held = new(s.Clock.Wait(w.ends.Side)), s.opening.size+s.kept.size+s.goroutine.size+s.Extra
			calls = append(calls, call)
		}
	}
	return snapshot.Connection{
		Ends: w.ends, Way: c.cfg.Info.String(), Calls: len(all), Sent: w.sent.Bytes, Received: w.received, Traffic: traffic,
	}, calls, w.sent.Report()
}

func (c *Conn) describeCall(s *Stream) snapshot.Call {
	call := snapshot.Call{Ends: c.watch.ends, Method: s.Method, Stream: !s.Unary && s.conn != nil, Times: s.Clock.Times()}
	if !c.serves() {
		call.ClientQuota = s.Clock.Own(snapshot.Quota)
	}
	return call
}

// TimeHandler times one of a series of calls, which have no streams of their own, until stop.
func (c *Conn) TimeHandler(method string) (stop func()) {
	var clock observe.Clock
	clock.Enter(snapshot.Handler)
	return func() { observe.Record(snapshot.Call{Ends: c.Watch(), Method: method, Times: clock.Times()}) }
}

// Quota returns the one that the connection shares with the others of its server or client.
func (c *Conn) Quota() *quota.Quota { return c.quota }

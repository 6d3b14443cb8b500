//go:build linux

package soak

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const (
	// These callers share the lasting links. Brief calls are many, so that a small
	// leak in each adds up.
	mixedCallers, briefCallers = 6, 12
	// These share the lasting Conns too, so that transfers meet calls and each other.
	sharingCallers = 3
	// A caller makes up to longestRun calls before it turns elsewhere.
	longestRun = 200
)

// A client is a process that calls. The lasting one keeps links and groups open for
// the whole soak, beside others that come and go. The mortal one has only those, and
// often a lone caller, who polls for itself.
type client struct {
	*world
	links  []*link
	groups []*group

	seeds   uint64
	working context.Context
	stop    context.CancelFunc
	callers sync.WaitGroup
}

// call starts a client's process.
func (w *world) call(index int) (obey func(command)) {
	c := &client{world: w, seeds: w.Life << 32}
	return func(cmd command) {
		switch cmd.Verb {
		case work:
			if index != mortalClient && c.links == nil {
				c.connect()
			}
			c.work()
		case rest:
			c.rest()
		case leave:
			c.leave()
		}
	}
}

func (c *client) connect() {
	for i, transport := range transportNames {
		for d := range frontends {
			c.links = append(c.links, c.dial(route{transport: transport, frontend: d}, (i+int(d))%mortalServer))
		}
		c.links = append(c.links,
			c.newClient(route{transport: transport, frontend: frontend(i) % frontends}, 0, 1, mortalServer),
			c.newClient(route{transport: transport, frontend: frontend(i+1) % frontends}, mortalServer))
	}
	c.links = append(c.links, c.dial(route{transport: "rc", tuning: twoDevices}, 0))
	c.groups = []*group{
		c.dialGroup(route{transport: "rc", frontend: plain}, mcast.Switched, 0),
		c.dialGroup(route{transport: "rc", frontend: sealed}, mcast.Switched, 1),
		c.dialGroup(route{transport: "ud", frontend: borrowing}, mcast.Multicast, 0),
		c.dialGroup(route{transport: "tcp", frontend: borrowing}, mcast.FanOut, 0),
		c.dialGroup(route{transport: "tcp", frontend: sealed}, mcast.Chain, 0),
		c.dialGroup(route{transport: "ud", frontend: sealed}, mcast.FanOut, 0),
		c.dialGroup(route{transport: "shm", frontend: plain}, mcast.Chain, 0),
		c.dialGroup(route{transport: "shm", frontend: sealed}, mcast.FanOut, 0),
	}
}

// repeat has a new caller do f until the next rest.
func (c *client) repeat(f func(*caller)) {
	c.seeds++
	caller := c.newCaller(c.seeds)
	c.callers.Go(func() {
		for c.working.Err() == nil {
			f(caller)
		}
	})
}

// run calls f a number of times, or until it returns false or it is time to rest.
func (c *client) run(caller *caller, f func() bool) {
	for range logUniform(caller.random, 1, longestRun) {
		if c.working.Err() != nil || !f() {
			return
		}
	}
}

func (c *client) work() {
	c.working, c.stop = context.WithCancel(context.Background())
	c.repeat(c.visit)
	if c.links == nil {
		return
	}
	c.repeat(c.visit)
	for i := range mixedCallers + briefCallers {
		c.repeat(func(caller *caller) {
			if i >= mixedCallers {
				caller.class = brief
			}
			l := pick(caller.random, c.links...)
			c.run(caller, func() bool { return caller.call(l) })
		})
	}
	c.repeat(func(caller *caller) {
		began := time.Now()
		caller.class = huge
		caller.call(pick(caller.random, c.links...))
		sleep(c.working, 4*time.Since(began))
	})
	conns := slices.DeleteFunc(slices.Clone(c.links), func(l *link) bool { return l.reconnects })
	for range sharingCallers {
		c.repeat(func(caller *caller) { caller.share(pick(caller.random, conns...)) })
	}
	for _, g := range c.groups {
		c.repeat(func(caller *caller) {
			c.runGroup(caller, g)
			sleep(c.working, logUniform(caller.random, time.Millisecond, time.Second/4)) // they cost thrice as much
		})
	}
}

func (c *client) runGroup(caller *caller, g *group) {
	quorum := pick(caller.random, 1, 2, 2, servers)
	c.run(caller, func() bool { return caller.callGroup(g, quorum) || quorum < servers })
}

// visit connects, calls for a while, and closes.
func (c *client) visit(caller *caller) {
	r := caller.random
	route := randomRoute(r)
	var l *link
	switch r.IntN(8) {
	case 0:
		c.visitGroup(caller, route)
		return
	case 1:
		l = c.newClient(route, 0, 1, mortalServer)
	default:
		if route.transport == "rc" && r.IntN(4) == 0 {
			route.tuning = twoDevices
		}
		l = c.dial(route, r.IntN(servers))
	}
	var others sync.WaitGroup
	for range pick(r, 0, 0, 1, 3) {
		other := c.newCaller(r.Uint64())
		others.Go(func() {
			for other.call(l) { // until Close catches it in a call
				continue
			}
		})
	}
	c.run(caller, func() bool {
		if !l.reconnects && r.IntN(16) == 0 {
			return caller.share(l)
		}
		return caller.call(l)
	})
	defer c.demand("Close of", l)()
	l.close()
	others.Wait()
	delete(caller.excused, l)
}

func (c *client) visitGroup(caller *caller, route route) {
	route.tuning = "" // a feed cannot have every controller
	mode := pick(caller.random, mcast.Auto, mcast.Auto, mcast.Switched, mcast.Multicast, mcast.Chain, mcast.FanOut)
	if route.transport == "tcp" || route.transport == "shm" {
		mode = pick(caller.random, mcast.Auto, mcast.Chain)
	}
	g := c.dialGroup(route, mode, caller.random.IntN(switches), rpc.Commutative())
	c.runGroup(caller, g)
	defer c.demand("the end of", g)()
	if caller.random.IntN(2) == 0 {
		check(g.Close())
		return
	}
	// The mortal server may lack calls, and judge wants a reason for each.
	if err := g.Shutdown(context.Background()); !errors.Is(err, mcast.ErrBehind) {
		check(err)
	}
	g.judge()
}

// rest is called when the faults have ended.
func (c *client) rest() {
	c.stop()
	c.callers.Wait()
	for i, g := range c.groups {
		c.callers.Go(func() { c.newCaller(uint64(i)).recover(g) })
	}
	c.callers.Wait()
	caller := c.newCaller(0)
	for _, l := range c.links {
		for range servers {
			caller.call(l)
		}
		l.killsBefore = c.board.kills.ended.Load()
	}
}

func (c *client) leave() {
	defer c.demand("closing the lasting connections")()
	for _, l := range c.links {
		l.close()
	}
	for _, g := range c.groups {
		check(g.Shutdown(context.Background()))
	}
	c.links, c.groups = nil, nil
}

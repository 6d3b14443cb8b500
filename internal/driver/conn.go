package driver

import (
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A Link is one connection's part of an engine. It is used under the driver's lock.
type Link interface {
	mux.Link
	// Fail ends the connection. The link closes its Mux, now or within a second.
	Fail(cause error)
	Stats() transports.Stats
}

// A Conn implements transports.Conn over a Link.
type Conn struct {
	driver  *Driver
	link    Link
	mux     *mux.Mux
	info    transports.Info
	serving bool
	release func()

	probed, ended, finished chan struct{}
	cause                   error // set before ended is closed
	start                   sync.Once
	// last has the counts at the end, since the driver may stop then.
	last atomic.Pointer[cc.Stats]

	// Until Start, events wait in early. The driver's mu guards both.
	handler transports.Handler
	early   []event
}

// NewConn joins a link to a new Mux, which is to be used under the driver's
// lock. release is called when the connection has ended, and may block.
func (d *Driver) NewConn(link Link, cfg mux.Config, release func()) (*Conn, *mux.Mux) {
	c := &Conn{
		driver: d, link: link, serving: cfg.Accepting, release: release,
		probed: make(chan struct{}), ended: make(chan struct{}), finished: make(chan struct{}),
	}
	c.mux = mux.New(cfg, link, (*host)(c))
	if c.serving {
		d.serving.Add(1)
		c.mux.Defer()
	}
	return c, c.mux
}

// Start implements transports.Conn.
func (c *Conn) Start(h transports.Handler) {
	c.start.Do(func() {
		c.driver.Do(func() {
			c.handler = h
			c.driver.produced = append(c.driver.produced, c.early...)
			c.early = nil
			c.mux.Begin()
		})
	})
}

// Send implements transports.Conn.
func (c *Conn) Send(m *transports.Outgoing) { c.driver.send(c, m) }

// Detach implements transports.Conn.
func (c *Conn) Detach(m *transports.Outgoing) { c.driver.Inspect(func() { c.mux.Detach(m) }) }

// Reset implements transports.Conn.
func (c *Conn) Reset(id transports.StreamID) {
	c.handOver(op{conn: c, kind: opReset, receipt: transports.Receipt{Stream: id}})
}

func (c *Conn) handOver(o op) {
	if c.driver.submit(o) {
		c.driver.handOff()
	}
}

// Release implements transports.Conn.
func (c *Conn) Release(r transports.Receipt) {
	c.driver.submitLazily(op{conn: c, kind: opRelease, receipt: r})
}

// Wait implements transports.Conn.
func (c *Conn) Wait(stream transports.StreamID, ready, cancel <-chan struct{}) bool {
	return c.driver.wait(c, stream, ready, cancel)
}

// Drain implements transports.Conn.
func (c *Conn) Drain() { c.driver.Do(c.mux.Drain) }

// SetInfo is to be called before the connection is shared.
func (c *Conn) SetInfo(info transports.Info) { c.info = info }

// Info implements transports.Conn.
func (c *Conn) Info() transports.Info { return c.info }

// Stats implements transports.Conn.
func (c *Conn) Stats() (stats transports.Stats) {
	c.driver.Inspect(func() {
		stats = c.link.Stats()
		stats.Holdings = c.mux.Holdings()
	})
	if last := c.last.Load(); last != nil {
		stats.Stats = *last
	}
	return stats
}

// Close implements transports.Conn.
func (c *Conn) Close() error {
	c.Fail(transports.ErrClosed)
	c.Start(discard{})
	<-c.finished
	return nil
}

// Fail ends the connection, unless it has ended.
func (c *Conn) Fail(cause error) { c.driver.Do(func() { c.link.Fail(cause) }) }

// Probe tries the data path. The channel is closed when it works both ways.
func (c *Conn) Probe() <-chan struct{} {
	c.driver.Do(c.mux.Probe)
	return c.probed
}

// Ended is closed when the connection has ended.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

// Cause says why, after Ended is closed.
func (c *Conn) Cause() error { return c.cause }

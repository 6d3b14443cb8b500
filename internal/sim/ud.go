package sim

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A udConnection is a whole connection of the transport ud, with its stream layer:
// a large message is announced, and waits for grants. It is the host of both ends.
type udConnection struct {
	*transfer
	links  [2]rdma.Link
	muxes  [2]*mux.Mux
	closed bool
}

func connectUD(t *transfer) (connection, error) {
	c := &udConnection{transfer: t}
	ends := [2]*machine{t.from, t.to}
	var offers [2]rdma.Offer
	for i, m := range ends {
		link, err := rdma.Protocols["ud"].NewLink(m.hub, func(f func()) { f() })
		if err != nil {
			return nil, err
		}
		m.datagrams, c.links[i] = true, link
		c.muxes[i] = mux.New(mux.Config{Accepting: i == 1, Options: transports.Options{Borrow: true}}, link, c)
		if offers[i], err = link.Open(c.muxes[i], t.world.plan, func(cc.Time, string) {}); err != nil {
			return nil, err
		}
	}
	for i, link := range c.links {
		if err := link.Connect(rdma.Agreement{Offer: offers[1-i], Address: ends[1-i].hub.Info.Address, Kind: soft, Path: t.path()}); err != nil {
			return nil, err
		}
	}
	for range t.depth() {
		c.send()
	}
	return c, nil
}

func (c *udConnection) send() {
	var flags transports.Flags
	if c.posted == 0 {
		flags = transports.Open
	}
	if chunk := c.nextChunk(); len(chunk) > 0 {
		c.muxes[0].Send(&transports.Outgoing{Stream: 1, Flags: flags, Body: [][]byte{chunk}, Notify: c})
	}
}

// Sent implements transports.Notifier.
func (c *udConnection) Sent(err error) {
	if !c.closed && c.world.check(err) {
		c.from.later(c.send)
	}
}

// Deliver implements mux.Host, as do the methods that follow.
func (c *udConnection) Deliver(m *transports.Message) {
	receipt := m.Receipt
	c.landed(len(m.Body))
	m.Buffer.Release()
	c.to.later(func() { c.muxes[1].Release(receipt) })
}

func (c *udConnection) Closed(cause error) {
	if !c.closed {
		c.world.check(cause)
	}
}

func (*udConnection) PeerReset(transports.StreamID) {}
func (*udConnection) PeerDraining()                 {}
func (*udConnection) Probed()                       {}
func (*udConnection) Poke()                         {} // only a shared budget pokes

func (c *udConnection) stats() cc.Stats { return c.links[0].Stats().Stats }

func (c *udConnection) close() {
	c.closed = true
	for _, link := range c.links {
		link.Fail(transports.ErrClosed)
	}
}

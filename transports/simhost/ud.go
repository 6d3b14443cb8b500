package simhost

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A udConnection is a pair of links of the transport ud. The transfer goes as chunks,
// at once, as on a connection whose credit covers it.
type udConnection struct {
	*transfer
	links  [2]rdma.Link
	closed bool
}

func connectUD(t *transfer) (Flow, error) {
	c := &udConnection{transfer: t}
	ends := [2]*Host{t.From, t.To}
	events := rdma.Events{Stalled: func(cc.Time, string) {}, Closed: c.ended}
	var offers [2]rdma.Offer
	for i, m := range ends {
		link, err := rdma.Protocols["ud"].NewLink(m.adapter, 0, func(f func()) { f() })
		if err != nil {
			return nil, err
		}
		m.datagrams, c.links[i] = true, link
		link.Attach(udEndpoint{c, i == 0})
		if offers[i], err = link.Open(t.plan.chosen, events); err != nil {
			return nil, err
		}
	}
	for i, link := range c.links {
		if err := link.Connect(rdma.Agreement{Offer: offers[1-i], Address: ends[1-i].adapter.Info.Address, Kind: soft, Path: t.Path}); err != nil {
			return nil, err
		}
	}
	c.links[0].Wake()
	return c, nil
}

func (c *udConnection) ended(cause error) {
	if !c.closed {
		c.check(cause)
	}
}

func (c *udConnection) Stats() cc.Stats { return c.links[0].Stats().Stats }

func (c *udConnection) Close() {
	c.closed = true
	for _, link := range c.links {
		link.Fail(transports.ErrClosed)
	}
}

// A udEndpoint implements [transports.Endpoint] for one end of a udConnection.
type udEndpoint struct {
	*udConnection
	sends bool
}

func (e udEndpoint) Pending() transports.Pending {
	if e.sends && e.posted < e.Size {
		return transports.Chunks
	}
	return 0
}

func (e udEndpoint) NextChunk(pieces [][]byte) ([][]byte, bool) {
	_, most := e.links[0].Sizes()
	chunk := e.nextChunk(most)
	return append(pieces, chunk), len(chunk) > 0
}

func (e udEndpoint) NextLanding() ([]byte, *mem.Buffer) { return e.Sink, nil }

func (e udEndpoint) Landed(n int) error {
	e.landed(n)
	return nil
}

func (udEndpoint) NextRecord() *mem.Buffer { return nil }
func (udEndpoint) ChunkSent()              {}
func (udEndpoint) Receive([]byte) error    { return nil }
func (udEndpoint) Closed(error)            {}

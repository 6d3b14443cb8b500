package simhost

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A packet of ud starts with its kind, and has its receiver's epoch, which is random for each link.
const (
	kindOffset  = roce.BTHSize + roce.DETHSize
	epochOffset = kindOffset + 8
	kindChunk   = 0x57
)

// A udConnection is a pair of links of the transport ud. A message goes as chunks,
// at once, as on a connection whose credit covers it.
type udConnection struct {
	connection
	links  [2]rdma.Link
	offers [2]rdma.Offer
	closed bool
}

func connectUD(base connection) (Conn, error) {
	c := &udConnection{connection: base}
	events := rdma.Events{Stalled: func(cc.Time, string) {}, Closed: c.ended}
	for end := range c.links {
		h := c.host(end)
		link, err := rdma.Protocols["ud"].NewLink(h.adapter, 0, func(f func()) { f() })
		if err != nil {
			return nil, err
		}
		h.hasLinks, c.links[end] = true, link
		link.Attach(udEndpoint{c, end == sender})
		if c.offers[end], err = link.Open(c.plan.chosen, events); err != nil {
			return nil, err
		}
		c.keys[1-end] = c.offers[end].Epoch
	}
	return c, nil
}

func (c *udConnection) start(end int) {
	c.claimPort(end)
	c.check(c.links[end].Connect(rdma.Agreement{Offer: c.offers[1-end], Address: c.host(1 - end).adapter.Info.Address, Kind: soft, Path: c.Path}))
}

func (c *udConnection) StartSender()   { c.start(sender) }
func (c *udConnection) StartReceiver() { c.start(receiver) }

func (c *udConnection) Write(n int64) {
	c.unposted.Push(n)
	c.links[sender].Wake()
}

func (c *udConnection) ended(cause error) {
	if !c.closed {
		c.check(cause)
	}
}

func (c *udConnection) Arrived() int64 {
	piece, _ := c.links[receiver].Sizes()
	return int64(c.links[receiver].Stats().Progress) * int64(piece)
}

func (c *udConnection) Stats() cc.Stats { return c.links[sender].Stats().Stats }

func (c *udConnection) Close() {
	c.closed = true
	c.releasePorts()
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
	if e.sends && e.unposted.Len() > 0 {
		return transports.Chunks
	}
	return 0
}

func (e udEndpoint) NextChunk(pieces [][]byte) ([][]byte, bool) {
	// A chunk is whole packets, or each would end with a short one.
	piece, _ := e.links[sender].Sizes()
	chunk := e.nextChunk(ChunkSize / piece * piece)
	return append(pieces, chunk), len(chunk) > 0
}

func (e udEndpoint) NextLanding() ([]byte, *mem.Buffer) { return e.Sink, nil }

func (e udEndpoint) Landed(n int) error {
	e.connection.Landed(n)
	return nil
}

func (e udEndpoint) ChunkSent()            { e.acknowledged() }
func (udEndpoint) NextRecord() *mem.Buffer { return nil }
func (udEndpoint) Receive([]byte) error    { return nil }
func (udEndpoint) Closed(error)            {}

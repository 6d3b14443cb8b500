package simhost

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

// ChunkSize is the most that is posted as one message.
const ChunkSize = 64 << 10

// A Connection describes one that carries zeros from one host to another.
type Connection struct {
	From, To *Host
	Path     cc.Path
	// SourcePort is that of its packets in both directions. Path n of a multipath flow adds n.
	SourcePort uint16
	// Size is the most that will be written, or more.
	Size int64
	// Sink, of ChunkSize bytes, is where each chunk lands. Hosts of one thread may share it.
	Sink []byte
	// Landed is told of each chunk, as the receiver's application would be.
	Landed func(n int)
	// Drained is told at the sender whenever all that was written has been acknowledged.
	Drained func()
	// Failed is told, at either end, if the connection stops working.
	Failed func(cause error)
}

// A Flow is a connection or a feed in progress.
type Flow interface {
	// Stats are the sender's.
	Stats() cc.Stats
	Close()
}

// A Conn is an open Connection. Each of these methods touches one of its hosts, so the two
// may be on different threads.
type Conn interface {
	Flow
	// StartSender and StartReceiver come first.
	StartSender()
	StartReceiver()
	// Write has a message of n bytes, at least one, sent as its host has turns.
	Write(n int64)
	// Arrived is about how many bytes have, counted by the packet.
	Arrived() int64
}

// Connect opens a connection, with no set-up on the network.
func Connect(plan *Plan, spec Connection) (Conn, error) {
	if plan.protocol == "ud" {
		return connectUD(connection{Connection: spec, plan: plan})
	}
	return connectRC(connection{Connection: spec, plan: plan})
}

// The ends of a connection.
const sender, receiver = 0, 1

type connection struct {
	Connection
	plan *Plan
	// keys are what tells each end's packets from those of its host's other connections.
	keys [2]uint32
	// unposted has what is left of each message. posted counts the chunks that are unacknowledged.
	unposted ring.Queue[int64]
	posted   int
}

func (c *connection) host(end int) *Host { return [...]*Host{c.From, c.To}[end] }

// claimPort has an end's packets leave from the connection's port. If two connections of a
// host draw the same key, they share the port.
func (c *connection) claimPort(end int) {
	if ports := &c.host(end).ports; ports.Get(c.keys[end]) == nil {
		ports.Put(c.keys[end], &c.SourcePort)
	}
}

func (c *connection) releasePorts() {
	for end, key := range c.keys {
		if ports := &c.host(end).ports; ports.Get(key) == &c.SourcePort {
			ports.Take(key)
		}
	}
}

// nextChunk returns at most so many bytes to post next, and none if there are none.
func (c *connection) nextChunk(most int) []byte {
	if c.unposted.Len() == 0 {
		return nil
	}
	left := c.unposted.At(0)
	n := min(int64(most), ChunkSize, *left)
	*left -= n
	if *left == 0 {
		c.unposted.Skip()
	}
	c.posted++
	return driver.Zeros[:n]
}

func (c *connection) acknowledged() {
	c.posted--
	if c.posted == 0 && c.unposted.Len() == 0 {
		c.Drained()
	}
}

// check reports whether there is no error.
func (c *connection) check(err error) bool {
	if err != nil {
		c.Failed(err)
	}
	return err == nil
}

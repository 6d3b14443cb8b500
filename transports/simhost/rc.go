package simhost

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// An rcConnection is a pair of the soft device's RC queue pairs, used as published
// studies use a NIC's: receives are posted in advance, and a message leaves at once.
type rcConnection struct {
	connection
	qps  [2]verbs.QP
	psns [2]uint32
	// depth is how many chunks are kept posted: enough that only the window holds them back.
	depth int
}

func connectRC(base connection) (Conn, error) {
	c := &rcConnection{connection: base}
	c.depth = int(min((c.Size-1)/ChunkSize+1, int64(c.Path.MaxWindow)/ChunkSize+2))
	for end := range c.qps {
		adapter := c.host(end).adapter
		qp, err := adapter.NewQP(verbs.RC, verbs.Limits{SendDepth: c.depth, RecvDepth: c.depth}, c)
		if err != nil {
			return nil, err
		}
		c.qps[end], c.psns[end], c.keys[1-end] = qp, adapter.FirstSequence()%(1<<24), uint32(qp.Num())
	}
	return c, nil
}

func (c *rcConnection) start(end int) {
	c.claimPort(end)
	flow, err := c.plan.chosen.Flow(c.Path, true)
	if c.check(err) {
		c.check(c.qps[end].Connect(verbs.Connection{
			Remote: c.host(1 - end).adapter.Info.Address, RemoteQP: verbs.QPN(c.keys[end]), SendPSN: c.psns[end], RecvPSN: c.psns[1-end],
			MTU: int(c.Path.MTU), Timeout: rdma.MaxTimeout, Retries: verbs.Forever, Flow: flow,
		}))
	}
}

func (c *rcConnection) StartSender() { c.start(sender) }

func (c *rcConnection) StartReceiver() {
	c.start(receiver)
	for range c.depth {
		c.postReceive()
	}
}

func (c *rcConnection) Write(n int64) {
	c.unposted.Push(n)
	c.postSends()
}

func (c *rcConnection) postReceive() {
	_, err := c.qps[receiver].PostRecv([]verbs.Recv{{Into: verbs.SGE{Data: c.Sink}}})
	c.check(err)
}

func (c *rcConnection) postSends() {
	for c.posted < c.depth && c.unposted.Len() > 0 {
		_, err := c.qps[sender].PostSend([]verbs.Send{{Gather: []verbs.SGE{{Data: c.nextChunk(ChunkSize)}}, Signaled: true}})
		c.check(err)
	}
}

// Complete implements rdma.Owner.
func (c *rcConnection) Complete(_ cc.Time, done *verbs.Completion) {
	switch {
	case done.Status != verbs.Success:
		c.Fail(fmt.Errorf("a queue pair failed: %v", done.Status))
	case done.Received:
		c.postReceive()
		c.Landed(done.Length)
	default:
		c.acknowledged()
		c.postSends()
	}
}

// Stalled implements rdma.Owner. A flow that stalls shows in the result.
func (*rcConnection) Stalled(cc.Time, string) {}

// Fail implements rdma.Owner.
func (c *rcConnection) Fail(cause error) { c.check(cause) }

func (c *rcConnection) Arrived() int64 {
	return int64(c.qps[receiver].(verbs.SoftQP).Progress()) * int64(c.Path.MTU)
}

func (c *rcConnection) Stats() cc.Stats { return c.qps[sender].Stats() }

func (c *rcConnection) Close() {
	c.releasePorts()
	for end, qp := range c.qps {
		c.host(end).adapter.CloseQP(qp)
	}
}

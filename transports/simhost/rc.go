package sim

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// An rcConnection is a pair of the soft device's RC queue pairs, used as published
// studies use a NIC's: receives are posted in advance, and a message leaves at once.
type rcConnection struct {
	*transfer
	sender, receiver verbs.QP
}

func connectRC(t *transfer) (connection, error) {
	c := &rcConnection{transfer: t}
	ends, depth, path := [2]*machine{t.from, t.to}, t.depth(), t.path()
	var qps [2]verbs.QP
	var psns [2]uint32
	for i, m := range ends {
		var err error
		if qps[i], err = m.hub.NewQP(verbs.RC, verbs.Limits{SendDepth: depth, RecvDepth: depth}, c); err != nil {
			return nil, err
		}
		psns[i] = m.hub.FirstSequence() % (1 << 24)
	}
	for i, qp := range qps {
		flow, err := t.world.plan.Flow(path, true)
		if err != nil {
			return nil, err
		}
		if err := qp.Connect(verbs.Connection{
			Remote: ends[1-i].hub.Info.Address, RemoteQP: qps[1-i].Num(), SendPSN: psns[i], RecvPSN: psns[1-i],
			MTU: int(path.MTU), Timeout: rdma.MaxTimeout, Retries: verbs.Forever, Flow: flow,
		}); err != nil {
			return nil, err
		}
	}
	c.sender, c.receiver = qps[0], qps[1]
	for range depth {
		c.postReceive()
		c.postSend()
	}
	return c, nil
}

func (c *rcConnection) postReceive() {
	_, err := c.receiver.PostRecv([]verbs.Recv{{Into: verbs.SGE{Data: c.world.sink}}})
	c.world.check(err)
}

func (c *rcConnection) postSend() {
	if chunk := c.nextChunk(); len(chunk) > 0 {
		_, err := c.sender.PostSend([]verbs.Send{{Gather: []verbs.SGE{{Data: chunk}}, Signaled: true}})
		c.world.check(err)
	}
}

// Complete implements rdma.Owner.
func (c *rcConnection) Complete(_ cc.Time, done *verbs.Completion) {
	switch {
	case done.Status != verbs.Success:
		c.Fail(fmt.Errorf("a queue pair failed: %v", done.Status))
	case !done.Received:
		c.postSend()
	default:
		c.landed(done.Length)
		if c.delivered < c.size {
			c.postReceive()
		}
	}
}

// Stalled implements rdma.Owner. A flow that stalls shows in the result.
func (*rcConnection) Stalled(cc.Time, string) {}

// Fail implements rdma.Owner.
func (c *rcConnection) Fail(cause error) { c.world.check(cause) }

func (c *rcConnection) stats() cc.Stats { return c.sender.Stats() }

func (c *rcConnection) close() {
	c.from.hub.CloseQP(c.sender)
	c.to.hub.CloseQP(c.receiver)
}

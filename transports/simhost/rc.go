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
	*transfer
	sender, receiver verbs.QP
}

func connectRC(t *transfer) (Flow, error) {
	c := &rcConnection{transfer: t}
	ends, depth, path := [2]*Host{t.From, t.To}, t.depth(), t.Path
	var qps [2]verbs.QP
	var psns [2]uint32
	for i, m := range ends {
		var err error
		if qps[i], err = m.adapter.NewQP(verbs.RC, verbs.Limits{SendDepth: depth, RecvDepth: depth}, c); err != nil {
			return nil, err
		}
		psns[i] = m.adapter.FirstSequence() % (1 << 24)
	}
	for i, qp := range qps {
		flow, err := t.plan.chosen.Flow(path, true)
		if err != nil {
			return nil, err
		}
		if err := qp.Connect(verbs.Connection{
			Remote: ends[1-i].adapter.Info.Address, RemoteQP: qps[1-i].Num(), SendPSN: psns[i], RecvPSN: psns[1-i],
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
	_, err := c.receiver.PostRecv([]verbs.Recv{{Into: verbs.SGE{Data: c.Sink}}})
	c.check(err)
}

func (c *rcConnection) postSend() {
	if chunk := c.nextChunk(len(c.Source)); len(chunk) > 0 {
		_, err := c.sender.PostSend([]verbs.Send{{Gather: []verbs.SGE{{Data: chunk}}, Signaled: true}})
		c.check(err)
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
		if c.delivered < c.Size {
			c.postReceive()
		}
	}
}

// Stalled implements rdma.Owner. A flow that stalls shows in the result.
func (*rcConnection) Stalled(cc.Time, string) {}

// Fail implements rdma.Owner.
func (c *rcConnection) Fail(cause error) { c.check(cause) }

func (c *rcConnection) Stats() cc.Stats { return c.sender.Stats() }

func (c *rcConnection) Close() {
	c.From.adapter.CloseQP(c.sender)
	c.To.adapter.CloseQP(c.receiver)
}

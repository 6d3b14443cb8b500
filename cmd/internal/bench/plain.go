package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// Plain is the mode that groups are measured against: ordinary calls to all replicas at once, in no order.
const Plain mcast.Mode = "plain"

type plainClient struct {
	replication
	conns []*rpc.Conn
}

func dialPlain(ctx context.Context, cfg Config) (client, error) {
	c := &plainClient{replication: replication{cfg: cfg}}
	for _, target := range cfg.replicaTargets() {
		conn, err := rpc.Dial(ctx, target, c.dialOptions()...)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.conns = append(c.conns, conn)
	}
	return c, nil
}

func (c *plainClient) run(ctx context.Context, payload []byte, r *recorder) {
	req, futures := c.request(payload), make([]*rpc.Future[echo.PayloadView], len(c.conns))
	r.loop(func() (failure error) {
		for i, conn := range c.conns {
			futures[i] = echo.NewBenchAsyncClient(conn).Call(ctx, req)
		}
		for _, f := range futures {
			got, err := f.Wait()
			if err == nil {
				err = checkReply(got.Data())
			}
			failure = cmp.Or(failure, err)
		}
		return failure
	})
}

func (c *plainClient) describe(r *Result) {
	r.Mode, r.Replicas = Plain, len(c.conns)
	r.Connection = fmt.Sprintf("%d replicas by plain calls", r.Replicas)
}

func (c *plainClient) Close() (err error) {
	for _, conn := range c.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

package main

import (
	"context"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
)

const (
	writeTimeout = time.Minute
	// stragglerGrace is how long a writer that has finished waits for the replicas
	// outside the quorum. What they still lack then, they copy from their peers.
	stragglerGrace = 2 * time.Second
)

// A writer sends each chunk to all replicas at once. It is safe for concurrent use.
type writer struct {
	group  *rpc.Group
	client *chunk.ChunksAsyncGroupClient
	quorum int
}

func dialWriter(ctx context.Context, targets []string, opts ...rpc.GroupOption) (*writer, error) {
	// A chunk is named by its content, so a replica that has missed some can take the next.
	g, err := rpc.DialGroup(ctx, targets, append(opts, rpc.Commutative())...)
	if err != nil {
		return nil, err
	}
	return &writer{g, chunk.NewChunksAsyncGroupClient(g), len(targets)/2 + 1}, nil
}

// An upload is a chunk on its way.
type upload struct {
	id     chunk.Id
	future *rpc.GroupFuture[chunk.WriteReplyView]
	cancel context.CancelFunc
}

// start sends a chunk without waiting, and data may then be reused.
func (w *writer) start(ctx context.Context, data []byte) upload {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	id := idOf(data)
	return upload{id, w.client.Write(ctx, &chunk.WriteRequest{Id: &id, Data: data}, rpc.Quorum(w.quorum)), cancel}
}

// wait returns once a majority has the chunk on disk. The result says which replicas those are.
func (u upload) wait() (chunk.Id, *rpc.GroupResult[chunk.WriteReplyView], error) {
	defer u.cancel()
	result, err := u.future.Wait()
	return u.id, result, err
}

func (w *writer) write(ctx context.Context, data []byte) (chunk.Id, *rpc.GroupResult[chunk.WriteReplyView], error) {
	return w.start(ctx, data).wait()
}

func (w *writer) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stragglerGrace)
	defer cancel()
	_ = w.group.Shutdown(ctx) // each write has had its verdict
}

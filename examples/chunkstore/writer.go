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
	client *chunk.ChunksGroupClient
	quorum int
}

func dialWriter(ctx context.Context, targets []string, opts ...rpc.GroupOption) (*writer, error) {
	// A chunk is named by its content, so a replica that has missed some can take the next.
	g, err := rpc.DialGroup(ctx, targets, append(opts, rpc.Commutative())...)
	if err != nil {
		return nil, err
	}
	return &writer{g, chunk.NewChunksGroupClient(g), len(targets)/2 + 1}, nil
}

// write returns once a majority has the chunk on disk, and data may then be reused.
// The result says which replicas those are.
func (w *writer) write(ctx context.Context, data []byte) (chunk.Id, *rpc.GroupResult[chunk.WriteReplyView], error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	id := idOf(data)
	result, err := w.client.Write(ctx, &chunk.WriteRequest{Id: &id, Data: data}, rpc.Quorum(w.quorum))
	return id, result, err
}

func (w *writer) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stragglerGrace)
	defer cancel()
	_ = w.group.Shutdown(ctx) // each write has had its verdict
}

package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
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
	g, err := rpc.DialGroup(ctx, targets, opts...)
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

// report logs the replicas that go down and come back, until stop is called.
func (w *writer) report(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		wasDown := make(map[string]bool)
		for status := range w.group.Watch(ctx) {
			for _, m := range status.Members {
				down := m.State == mcast.Down
				if down && !wasDown[m.Target] {
					log.Printf("%s is down: %v", m.Target, m.Cause)
				} else if !down && wasDown[m.Target] {
					log.Printf("%s is back", m.Target)
				}
				wasDown[m.Target] = down
			}
		}
	})
	return func() { cancel(); watcher.Wait() }
}

func (w *writer) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stragglerGrace)
	defer cancel()
	_ = w.group.Shutdown(ctx) // each write has had its verdict
}

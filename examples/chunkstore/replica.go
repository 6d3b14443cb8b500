package main

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A replica implements chunk.ChunksServer.
type replica struct {
	store *store
	peers *reader
	// behind, which has room for one, asks for a catch-up now.
	behind chan struct{}
	gaps   gaps
}

// Write uses the request's bytes where they landed, and keeps none of them.
func (r *replica) Write(ctx context.Context, req chunk.WriteRequestView) (*chunk.WriteReply, error) {
	if info, _ := rpc.InfoOf(ctx); r.gaps.isNew(info.Conn.Group) {
		select {
		case r.behind <- struct{}{}:
		default:
		}
	}
	// Chunks can be written in any order, so the next need not wait for this one's fsync.
	rpc.EndTurn(ctx)
	id, data := req.Id(), req.Data()
	if len(data) > maxChunk {
		return nil, status.Errorf(codes.InvalidArgument, "a chunk has at most %d bytes, not %d", maxChunk, len(data))
	}
	if idOf(data) != id {
		return nil, status.Errorf(codes.InvalidArgument, "the chunk's SHA-256 is not %s", nameOf(id))
	}
	if err := r.store.write(id, data); err != nil {
		return nil, statusOf(err)
	}
	return &chunk.WriteReply{}, nil
}

func (r *replica) Read(_ context.Context, req chunk.ReadRequestView) (*chunk.ReadReply, error) {
	data, err := r.store.read(req.Id())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, status.Error(codes.NotFound, "no such chunk")
	} else if err != nil {
		return nil, statusOf(err)
	}
	return &chunk.ReadReply{Data: data}, nil
}

func (r *replica) List(_ context.Context, req chunk.ListRequestView) (*chunk.ListReply, error) {
	ids, err := r.store.list(req.Bucket())
	if err != nil {
		return nil, statusOf(err)
	}
	return &chunk.ListReply{Ids: ids}, nil
}

// statusOf also logs err, since a quorum hides one replica's failing disk from writers.
func statusOf(err error) error {
	log.Print(err)
	code := codes.Internal
	if errors.Is(err, errCorrupt) {
		code = codes.DataLoss
	} else if errors.Is(err, errNewer) {
		code = codes.FailedPrecondition
	}
	return status.Error(code, err.Error())
}

// gaps notices the epochs that start after their group's first call: the replica
// was down or evicted, and has missed writes.
type gaps struct {
	mu   sync.Mutex
	seen map[transports.Membership]bool
}

func (g *gaps) isNew(epoch *transports.Membership) bool {
	if epoch == nil || epoch.First == 1 {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.seen[*epoch] {
		return false
	}
	if g.seen == nil || len(g.seen) == 1024 { // forgetting costs only a needless catch-up
		g.seen = make(map[transports.Membership]bool)
	}
	g.seen[*epoch] = true
	return true
}

package bench

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echo"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// Remote is what callers do to a region of the server's, in place of calls.
type Remote string

// The values of Remote.
const (
	Read  Remote = "read"
	Write Remote = "write"
)

// filler is every byte of a region, and of what is written to it.
const filler = 1

func newArena(size int, heapMemory bool) (*rpc.Arena, error) {
	if heapMemory {
		return rpc.RegisterArena(heap.PageAligned(size))
	}
	return rpc.NewArena(size)
}

// fill also touches memory, which would otherwise be one page of zeros that stays in the cache.
func fill(b []byte, with byte) {
	b[0] = with
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

type regionServer struct{ limit int }

// Expose makes a region that lasts as long as the connection.
func (s regionServer) Expose(ctx context.Context, req echo.RegionView) (*echo.Region, error) {
	if int64(req.Size()) > 2*int64(s.limit) {
		return nil, status.Errorf(codes.ResourceExhausted, "a region of %d bytes is over this server's limit; start it with a larger --size", req.Size())
	}
	arena, err := newArena(int(req.Size()), req.Heap())
	if err != nil {
		return nil, err
	}
	fill(arena.Bytes(), filler)
	region, err := rpc.RemoteOf(ctx).Expose(arena.Bytes(), rpc.Readable|rpc.Writable)
	if err != nil {
		return nil, errors.Join(err, arena.Close())
	}
	go func() {
		<-region.Done()
		_ = arena.Close() // there is nobody to tell
	}()
	return &echo.Region{Handle: region.Handle()}, nil
}

// blocks is a connection's region, and a batch of ranges for each of its callers.
type blocks struct {
	arena   *rpc.Arena
	handle  uint64
	batches [][]rpc.Range
	// connections is how many the callers are dealt to.
	connections int
}

// newBlocks scatters each batch at both ends: over every second block, in a random order.
func newBlocks(ctx context.Context, conn *rpc.Conn, cfg Config) (*blocks, error) {
	count, b := max(cfg.Blocks, 1), &blocks{connections: max(cfg.Connections, 1)}
	span, callers := (2*count-1)*cfg.Size, (cfg.Callers+b.connections-1)/b.connections
	region, err := echo.NewRegionsClient(conn).Expose(ctx, &echo.Region{Size: uint32(span), Heap: cfg.Heap})
	if err != nil {
		return nil, err
	}
	if b.arena, err = newArena(callers*span, cfg.Heap); err != nil {
		return nil, err
	}
	b.handle = region.Handle()
	if cfg.Remote == Write {
		fill(b.arena.Bytes(), filler)
	} else {
		fill(b.arena.Bytes(), 0)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for caller := range callers {
		var batch []rpc.Range
		there, own := random.Perm(count), b.arena.Bytes()[caller*span:]
		for i, here := range random.Perm(count) {
			batch = append(batch, rpc.Range{Offset: int64(2 * there[i] * cfg.Size), Data: own[2*here*cfg.Size:][:cfg.Size]})
		}
		b.batches = append(b.batches, batch)
	}
	return b, nil
}

func (c *verbatimClient) moveBlocks(ctx context.Context, r *recorder) {
	b, move := c.blocks, c.Remote().Read
	if c.workload.Remote == Write {
		move = c.Remote().Write
	}
	batch := b.batches[r.caller/b.connections]
	r.loop(func() error {
		ctx, cancel := c.workload.callContext(ctx)
		defer cancel()
		return move(ctx, b.handle, batch...)
	})
	for _, block := range batch {
		if r.errors == 0 && r.calls > 0 && bytes.Count(block.Data, []byte{filler}) != len(block.Data) {
			r.add(0, errors.New("a block does not hold the region's bytes"))
		}
	}
}

package bench

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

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
func fill(b []byte) {
	b[0] = filler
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
	fill(arena.Bytes())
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

// blocks is a connection's region, and the batch of ranges that all its callers move. They share
// their memory, as the transfers of the peers and of the floors do.
type blocks struct {
	arena  *rpc.Arena
	handle uint64
	batch  []rpc.Range
}

// newBlocks scatters the batch at both ends: over every second block, in a random order.
func newBlocks(ctx context.Context, conn *rpc.Conn, cfg Config) (*blocks, error) {
	count := max(cfg.Blocks, 1)
	span := (2*count - 1) * cfg.Size
	region, err := echo.NewRegionsClient(conn).Expose(ctx, &echo.Region{Size: uint32(span), Heap: cfg.Heap})
	if err != nil {
		return nil, err
	}
	b := &blocks{handle: region.Handle()}
	if b.arena, err = newArena(span, cfg.Heap); err != nil {
		return nil, err
	}
	own, random := b.arena.Bytes(), rand.New(rand.NewPCG(1, 2))
	if cfg.Remote == Write {
		fill(own)
	}
	there := random.Perm(count)
	for i, here := range random.Perm(count) {
		b.batch = append(b.batch, rpc.Range{Offset: int64(2 * there[i] * cfg.Size), Data: own[2*here*cfg.Size:][:cfg.Size]})
	}
	return b, nil
}

func (c *verbatimClient) moveBlocks(ctx context.Context, r *recorder) {
	move := c.Remote().Read
	if c.workload.Remote == Write {
		move = c.Remote().Write
	}
	r.loop(func() error {
		ctx, cancel := c.workload.callContext(ctx)
		defer cancel()
		return move(ctx, c.blocks.handle, c.blocks.batch...)
	})
}

// close is for when the callers have stopped. If they have moved the blocks, it checks those.
func (b *blocks) close(moved bool) error {
	wrong := func(r rpc.Range) bool { return bytes.Count(r.Data, []byte{filler}) != len(r.Data) }
	if moved && slices.ContainsFunc(b.batch, wrong) {
		return errors.Join(errors.New("a block does not hold the region's bytes"), b.arena.Close())
	}
	return b.arena.Close()
}

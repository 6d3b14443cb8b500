package main

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/examples/kvcache/cache"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// A holder keeps blocks in an arena, and lets each client read them.
type holder struct {
	arena   *rpc.Arena
	offsets map[uint64]int64

	mu      sync.Mutex
	regions map[rpc.Remote]*rpc.Region
}

// newHolder has the blocks with the hashes 0 to count-1, in no order, as after much eviction.
func newHolder(count, size int) (*holder, error) {
	arena, err := rpc.NewArena(count * size)
	if err != nil {
		return nil, err
	}
	h := &holder{arena: arena, offsets: make(map[uint64]int64), regions: make(map[rpc.Remote]*rpc.Region)}
	for hash, slot := range rand.Perm(count) {
		h.offsets[uint64(hash)] = int64(slot * size)
		compute(uint64(hash), arena.Bytes()[slot*size:][:size])
	}
	return h, nil
}

// compute stands in for a model: a block's bytes follow from its hash.
func compute(hash uint64, block []byte) {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], hash)
	_, _ = rand.NewChaCha8(seed).Read(block) // it never fails
}

// Locate is all that the holder's own code does for a pull.
func (h *holder) Locate(ctx context.Context, req cache.WantedView) (*cache.Places, error) {
	region, err := h.regionFor(rpc.RemoteOf(ctx))
	if err != nil {
		return nil, err
	}
	places := &cache.Places{Region: region.Handle()}
	for _, hash := range req.Hashes().All() {
		offset, ok := h.offsets[hash]
		if !ok {
			return nil, status.Errorf(codes.NotFound, "the cache has no block %d; start the server with more --blocks", hash)
		}
		places.Offsets = append(places.Offsets, offset)
	}
	return places, nil
}

// regionFor exposes the arena once to each connection, for as long as that lasts.
func (h *holder) regionFor(client rpc.Remote) (*rpc.Region, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if region := h.regions[client]; region != nil {
		return region, nil
	}
	region, err := client.Expose(h.arena.Bytes(), rpc.Readable)
	if err != nil {
		return nil, err
	}
	h.regions[client] = region
	go func() {
		<-region.Done()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.regions, client)
	}()
	return region, nil
}

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/verbatim-rpc/verbatim/examples/kvcache/cache"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// pull fetches a random half of the holder's blocks into an arena of this process's, some times
// over, and checks them.
func pull(ctx context.Context, out io.Writer, target string, count, size int) (err error) {
	conn, err := rpc.Dial(ctx, target)
	if err != nil {
		return err
	}
	defer conn.Close()
	arena, err := rpc.RegisterArena(make([]byte, count*size)) // an mmap would do as well
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, arena.Close()) }()

	var hashes []uint64
	for _, hash := range rand.Perm(count)[:(count+1)/2] {
		hashes = append(hashes, uint64(hash))
	}
	places, err := cache.NewCacheClient(conn).Locate(ctx, &cache.Wanted{Hashes: hashes})
	if err != nil {
		return err
	}
	if places.Offsets().Len() != len(hashes) {
		return fmt.Errorf("the holder located %d blocks of %d", places.Offsets().Len(), len(hashes))
	}
	// Each block goes to whichever slot is free here.
	ranges := make([]rpc.Range, len(hashes))
	for i, slot := range rand.Perm(count)[:len(hashes)] {
		ranges[i] = rpc.Range{Offset: places.Offsets().At(i), Data: arena.Bytes()[slot*size:][:size]}
	}

	fmt.Fprintln(out, "connection:", conn.Info())
	for range 3 { // the first also faults the pages in
		began := time.Now()
		if err := conn.Remote().Read(ctx, places.Region(), ranges...); err != nil {
			return err
		}
		took := time.Since(began)
		fmt.Fprintf(out, "pulled %d blocks of %d KiB in %v: %.1f Gb/s\n",
			len(ranges), size>>10, took.Round(time.Microsecond), float64(len(ranges)*size)*8/1e9/took.Seconds())
	}
	want := make([]byte, size)
	for i, hash := range hashes {
		compute(hash, want)
		if !bytes.Equal(ranges[i].Data, want) {
			return fmt.Errorf("block %d is wrong; give both ends the same --block-kib", hash)
		}
	}
	fmt.Fprintln(out, "every block is right")
	return nil
}

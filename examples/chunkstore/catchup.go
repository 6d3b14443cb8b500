package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/verbatim-rpc/verbatim/examples/chunkstore/chunk"
)

// catchUp copies from the peers what this replica lacks: now, whenever Write notices
// a gap, and every period. The last covers a writer that left while the replica was
// away, and writes that had not reached the peers when they were listed.
func (r *replica) catchUp(ctx context.Context, period time.Duration) {
	pauses := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, MaxInterval: period, Multiplier: 2}
	ticks := time.Tick(period)
	todo, routine := slices.Clone(r.peers.replicas), false
	for {
		todo = slices.DeleteFunc(todo, func(p peer) bool {
			copied, err := r.pull(ctx, p)
			if copied > 0 {
				log.Printf("copied %d chunks that %s has", copied, p.target)
			}
			if err != nil && ctx.Err() == nil {
				log.Printf("cannot catch up with %s for now: %v", p.target, err)
			}
			return err == nil
		})
		var retry <-chan time.Time
		if len(todo) > 0 {
			retry = time.After(pauses.NextBackOff())
		} else if !routine {
			log.Print("caught up with every peer")
		}
		select {
		case <-retry:
			continue
		case <-r.behind:
			routine = false
		case <-ticks:
			routine = len(todo) == 0
		case <-ctx.Done():
			return
		}
		todo = slices.Clone(r.peers.replicas)
		pauses.Reset()
	}
}

// pull copies what one peer has. A chunk that cannot be read holds up no other.
func (r *replica) pull(ctx context.Context, p peer) (copied int, unread error) {
	buf := make([]byte, maxChunk)
	for bucket := range 256 {
		listed, err := p.list(ctx, byte(bucket))
		if err != nil {
			return copied, err
		}
		for _, id := range listed.Ids().All() {
			if r.store.has(id) {
				continue
			}
			data, err := r.peers.read(ctx, id, buf)
			if err != nil {
				unread = err
				continue
			}
			if err := r.store.write(id, data); err != nil {
				return copied, err
			}
			copied++
		}
	}
	return copied, unread
}

// scrub reads every chunk once a period and replaces the corrupt ones, so that
// copies which nobody reads do not rot one after another.
func (r *replica) scrub(ctx context.Context, period time.Duration) {
	for ticks, buf := time.Tick(period), make([]byte, maxChunk); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		for bucket := 0; bucket < 256 && ctx.Err() == nil; bucket++ {
			ids, err := r.store.list(byte(bucket))
			if err != nil {
				log.Print("scrub: ", err)
			}
			for _, id := range ids {
				if err := r.mend(ctx, id, buf); err != nil {
					log.Print("scrub: ", err)
				}
			}
		}
	}
}

func (r *replica) mend(ctx context.Context, id chunk.Id, buf []byte) error {
	_, err := r.store.read(id)
	if !errors.Is(err, errCorrupt) {
		return err
	}
	log.Print("scrub: replacing ", err)
	data, err := r.peers.read(ctx, id, buf)
	if err != nil {
		return err
	}
	return r.store.write(id, data)
}

//go:build linux

package soak

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A transfer is one batch of reads or of writes. Like a plan it follows from a number, so the end
// that owns the region and the end that uses it both know what every byte may be.
type transfer struct {
	*world
	number uint64
	writes bool
	spans  []span
	// It is cut short after limit: by its user as ending says, or by its owner if it is revoked.
	ending  ending
	revoked bool
	limit   time.Duration
	// The owner's memory starts as owned, and the user's as local. Each overwrites its own with
	// private as soon as it may. A write that fails is followed by one of newer, to every other span.
	owned, local, private, newer []byte
}

// A span is a range, with its offsets in the user's memory and in the region.
type span struct{ local, owned, size int }

func (w *world) transfer(number uint64, size int) *transfer {
	r := rand.New(rand.NewPCG(w.Seed, number))
	t := &transfer{
		world: w, number: number, writes: r.IntN(2) == 0, revoked: r.IntN(4) == 0,
		limit: logUniform(r, 5*time.Microsecond, 10*time.Millisecond),
	}
	if !t.revoked {
		t.ending = weighted(r, []ending{patient, cancelling, expiring}, 2, 1, 1)
	}
	for _, content := range []*[]byte{&t.owned, &t.local, &t.private, &t.newer} {
		*content = w.board.tape[r.IntN(tapeStarts):][:size]
	}
	// Over 1,024 ranges take several messages.
	count := logUniform(r, 1, 2000)
	room := size / count
	for i, place := range r.Perm(count) {
		gap := r.IntN(min(room, 100) + 1)
		t.spans = append(t.spans, span{i * room, place*room + gap, room - gap})
	}
	return t
}

func (t *transfer) String() string {
	return fmt.Sprintf("transfer %d (%d ranges in %d bytes, writing %v, ending %d and revoked %v after %v)",
		t.number, len(t.spans), len(t.owned), t.writes, t.ending, t.revoked, t.limit)
}

// checkMoved fails unless each byte of got is that of before or of after, and reports whether all are of after.
func (t *transfer) checkMoved(what string, got, before, after []byte) (whole bool) {
	t.board.counter("bytes checked").Add(int64(len(got)))
	if bytes.Equal(got, after) {
		return true
	}
	for i, b := range got {
		if b != before[i] && b != after[i] {
			failf("%v: byte %d of %s is wrong: it has %.16x, and had %.16x or should have %.16x", t, i, what, got[i:], before[i:], after[i:])
		}
	}
	return false
}

// A party is one end of a connection, as it owns or uses the regions of one transfer after another.
type party struct {
	*world
	remote rpc.Remote
	arena  *rpc.Arena
	// Transfers take the slots in turn, so that memory which has been given back lies still for all of the next.
	slots [2]slot
	turn  int

	current  *transfer
	region   *rpc.Region
	revoking sync.WaitGroup
	// revoked is a copy of the region from just after Revoke.
	revoked []byte
}

type slot struct {
	memory []byte
	// last, if set, has left its private bytes there.
	last *transfer
}

var memoryKinds = []event{"regions in rpc.NewArena", "regions in rpc.RegisterArena", "regions on the heap"}

func (w *world) newParty(remote rpc.Remote, size int, kind event) *party {
	p := &party{world: w, remote: remote}
	var memory []byte
	switch kind {
	case "regions in rpc.NewArena":
		p.arena = must(rpc.NewArena(2 * size))
		memory = p.arena.Bytes()
	case "regions in rpc.RegisterArena":
		memory = make([]byte, 2*size)
		p.arena = must(rpc.RegisterArena(memory))
	default:
		memory = make([]byte, 2*size)
	}
	p.slots[0].memory, p.slots[1].memory = memory[:size:size], memory[size:]
	return p
}

// begin returns the memory for a transfer.
func (p *party) begin(number uint64) (*transfer, []byte) {
	p.turn = (p.turn + 1) % len(p.slots)
	s := &p.slots[p.turn]
	p.checkUntouched(s)
	p.current = p.transfer(number, len(s.memory))
	return p.current, s.memory
}

// giveBack puts the current memory to another use.
func (p *party) giveBack() {
	s := &p.slots[p.turn]
	copy(s.memory, p.current.private)
	s.last = p.current
}

func (p *party) checkUntouched(s *slot) {
	if s.last == nil {
		return
	}
	if !bytes.Equal(s.memory, s.last.private) {
		failf("%v: its memory was written to after it had been given back", s.last)
	}
	p.board.count("checks for late writes")
	s.last = nil
}

// expose is the owner's first step.
func (p *party) expose(number uint64) (handle uint64, err error) {
	t, memory := p.begin(number)
	copy(memory, t.owned)
	rights := rpc.Readable
	if t.writes {
		rights = rpc.Writable
	}
	p.region, err = p.remote.Expose(memory, rights)
	if err != nil {
		return 0, err
	}
	handle = p.region.Handle()
	if t.revoked {
		p.revoking.Go(func() {
			time.Sleep(t.limit)
			p.revoke()
		})
	}
	return handle, nil
}

// revoke ends the current region, unless that has been done.
func (p *party) revoke() {
	if p.region == nil {
		return
	}
	p.region.Revoke()
	p.region, p.revoked = nil, append(p.revoked[:0], p.slots[p.turn].memory...)
	p.giveBack()
}

// move is the user's step. It returns the transfer's error, and then that of the write which followed it.
func (p *party) move(number, handle uint64) (err, laterErr error) {
	t, memory := p.begin(number)
	copy(memory, t.local)
	var ranges, later []rpc.Range
	for i, s := range t.spans {
		ranges = append(ranges, rpc.Range{Offset: int64(s.owned), Data: memory[s.local:][:s.size]})
		if i%2 == 0 {
			later = append(later, rpc.Range{Offset: int64(s.owned), Data: t.newer[s.local:][:s.size]})
		}
	}
	ctx, cancel := t.ending.context(t.limit)
	defer cancel()
	want := bytes.Clone(t.local)
	if t.writes {
		err = p.remote.Write(ctx, handle, ranges...)
	} else {
		for _, s := range t.spans {
			copy(want[s.local:][:s.size], t.owned[s.owned:])
		}
		err = p.remote.Read(ctx, handle, ranges...)
	}
	got := bytes.Clone(memory)
	p.giveBack()
	if t.rewrites(err != nil) {
		laterErr = p.remote.Write(context.Background(), handle, later...)
	}
	if !t.checkMoved("the user's memory", got, t.local, want) && err == nil {
		failf("%v succeeded, and not all of it has come", t)
	}
	return err, laterErr
}

func (t *transfer) rewrites(failed bool) bool { return failed && t.writes && !t.revoked }

// finish is the owner's last step.
func (p *party) finish(failed bool) {
	p.revoking.Wait()
	p.revoke()
	t := p.current
	before, want := bytes.Clone(t.owned), bytes.Clone(t.owned)
	for i, s := range t.spans {
		switch {
		case t.rewrites(failed) && i%2 == 0:
			copy(before[s.owned:][:s.size], t.newer[s.local:])
			copy(want[s.owned:][:s.size], t.newer[s.local:])
		case t.writes:
			copy(want[s.owned:][:s.size], t.local[s.local:])
		}
	}
	if !t.checkMoved("the region", p.revoked, before, want) && !failed {
		failf("%v succeeded, and not all of it is in the region", t)
	}
}

func (p *party) close() {
	p.revoking.Wait()
	p.revoke()
	for i := range p.slots {
		p.checkUntouched(&p.slots[i])
	}
	if p.arena != nil {
		check(p.arena.Close())
	}
}

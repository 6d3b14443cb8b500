//go:build linux

package soak

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// A kind is a method, by the event that counts its calls.
type kind = event

const (
	unary    kind = "unary calls"
	swap     kind = "payload calls"
	download kind = "downloads"
	upload   kind = "uploads"
	chat     kind = "chats"
)

// A manner is what a handler does besides checking and replying.
type manner int

const (
	prompt    manner = iota
	echoing          // its reply refers to its request
	recycling        // it overwrites its reply as soon as it may
	retaining        // it reads its request again after it has returned
	sleeping
	computing
	failing
)

// An ending is how a caller cuts a call short.
type ending int

const (
	patient ending = iota
	cancelling
	expiring
)

// A plan is all about one call. It follows from the seed and the call's number, so
// both ends know what every byte must be.
type plan struct {
	*world
	id   callID
	kind kind
	// length is the number of messages in a stream.
	length int
	manner manner
	ending ending
	// A handler sleeps or computes for effort, and a call is cut short after limit.
	effort, limit time.Duration
}

func (w *world) plan(id callID) *plan {
	r := rand.New(rand.NewPCG(w.Seed, uint64(id)))
	p := &plan{
		world: w, id: id, length: logUniform(r, 1, 24) - 1,
		kind:   weighted(r, []kind{unary, swap, download, upload, chat}, 50, 35, 5, 5, 5),
		manner: weighted(r, []manner{prompt, echoing, recycling, retaining, sleeping, computing, failing}, 60, 20, 10, 4, 2, 1, 3),
		ending: weighted(r, []ending{patient, cancelling, expiring}, 80, 10, 10),
		effort: logUniform(r, 10*time.Microsecond, 30*time.Millisecond),
		limit:  logUniform(r, 5*time.Microsecond, 50*time.Millisecond),
	}
	if id.class() == toGroup {
		p.kind = unary
	}
	switch slow := p.manner == sleeping || p.manner == computing; {
	case p.manner == echoing && (p.kind == download || p.kind == upload), slow && id.class() == brief:
		p.manner = prompt
	case slow && p.kind == swap && r.IntN(50) > 0:
		p.manner = prompt // or no method would be quick enough to run on the poller
	}
	return p
}

// request returns the data of the call's i-th request, which must not be written to.
func (p *plan) request(i int) []byte { return p.message(2 * i) }

func (p *plan) reply(i int) []byte {
	if p.manner == echoing {
		return p.request(i)
	}
	return p.message(2*i + 1)
}

func (p *plan) message(n int) []byte {
	r := rand.New(rand.NewPCG(p.Seed+uint64(n)+1, uint64(p.id)))
	largest := p.Largest
	if p.id.class() == toGroup {
		largest /= 4
	}
	// Messages take another path at each of these sizes, counting their headers.
	edge := pick(r, 512, 4*kib, 32*kib, 64*kib, 256*kib) + 32 - r.IntN(192)
	size := weighted(r,
		[]int{0, logUniform(r, 1, 64*kib), edge, logUniform(r, 64*kib, mib), logUniform(r, mib, largest)},
		100, 1700, 130, 66, 4)
	if p.id.class() == brief {
		size %= 2 * kib
	} else if p.id.class() == huge && n < 2 {
		size = largest - r.IntN(largest/2)
	}
	return p.board.tape[r.IntN(tapeStarts):][:size:size]
}

// check fails unless a message has the right bytes.
func (p *plan) check(what string, got, want []byte) {
	if !bytes.Equal(got, want) {
		same := 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		failf("%v: %s has %d bytes, should have %d, and differs from byte %d on: %.16x", p, what, len(got), len(want), same, got[same:])
	}
	p.board.count("messages checked")
	p.board.counter("bytes checked").Add(int64(len(got)))
	if len(got) == 0 {
		p.board.count("empty messages")
	} else if len(got) > p.Largest/2 {
		p.board.count("messages over half the largest")
	}
}

func (p *plan) String() string {
	return fmt.Sprintf("call %d (%s, length %d, manner %d, ending %d after %v, first request of %d bytes and reply of %d)",
		p.id, p.kind, p.length, p.manner, p.ending, p.limit, len(p.request(0)), len(p.reply(0)))
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func weighted[T any](r *rand.Rand, choices []T, weights ...int) T {
	total := 0
	for _, weight := range weights {
		total += weight
	}
	i := 0
	for n := r.IntN(total); n >= weights[i]; i++ {
		n -= weights[i]
	}
	return choices[i]
}

// logUniform makes each order of magnitude from least to most equally likely.
func logUniform[T ~int | ~int64](r *rand.Rand, least, most T) T {
	return T(float64(least) * math.Pow(float64(most)/float64(least), r.Float64()))
}

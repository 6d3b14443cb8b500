package transporttest

import (
	"bytes"

	"github.com/verbatim-rpc/verbatim/internal/conntest"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// flood is more than a stream may have unreleased.
const flood = 4 * mib

// window lets one stream carry a flood beside one that is not released. Were the
// stalled stream not held back, it would have finished first.
func window(r *rig) {
	p := r.connect()
	for _, size := range []int{16 * kib, 256 * kib} {
		stalled, flowing, count := p.open(), p.open(), flood/size
		var last *conntest.Sending
		for i := range count {
			last = p.client.Put(stalled, 0, conntest.Pattern(i, size))
		}
		for i := range count + 1 {
			p.client.Put(flowing, 0, conntest.Pattern(i, size))
		}
		for i := range count + 1 {
			p.server.Expect(flowing, conntest.Pattern(i, size))
		}
		if n := p.server.Waiting(stalled); n == count || last.Done() {
			r.Errorf("%d of %d messages of %d bytes came, though none was released", n, count, size)
		}
		for i := range count {
			p.server.Expect(stalled, conntest.Pattern(i, size))
		}
	}
}

func budget(r *rig) {
	const size, room = 256 * kib, 2
	shared := mem.NewBudget(room * size)
	r.PeerOptions.Budget = shared
	first := r.connect()
	second := first.neighbour()
	var held []transports.Message
	for i := range room {
		stream := r.newStream()
		first.client.Put(stream, transports.Open, conntest.Pattern(i, size))
		held = append(held, first.server.Take(stream))
	}

	abandoned, waiting := second.open(), second.open()
	second.client.Put(abandoned, 0, conntest.Pattern(0, size))
	second.client.Put(waiting, 0, conntest.Pattern(1, size))
	for range 8 {
		second.call(8) // small calls go on
	}
	if n := second.server.Waiting(abandoned) + second.server.Waiting(waiting); n > 0 || shared.Used() != room*size {
		r.Fatalf("with a full budget of %d bytes, %d more messages came and %d bytes are used", room*size, n, shared.Used())
	}
	second.server.Reset(abandoned)
	first.server.Free(held[0])
	second.server.Expect(waiting, conntest.Pattern(1, size))
	first.server.Free(held[1])
	second.call(4 * size) // one that exceeds the whole budget goes alone
	conntest.Eventually(r, "the budget to be returned", func() bool { return shared.Used() == 0 })
}

func budgetAtClose(r *rig) {
	const size = 256 * kib
	shared := mem.NewBudget(size)
	r.PeerOptions.Budget = shared
	p := r.connect()
	held, waiting := p.open(), p.open()
	p.client.Put(held, 0, conntest.Pattern(0, size))
	m := p.server.Take(held)
	p.client.Put(waiting, 0, conntest.Pattern(1, size))
	p.call(8)
	if err := p.server.Close(); err != nil {
		r.Fatal(err)
	}
	p.server.Free(m)
	conntest.Eventually(r, "the budget to be returned once", func() bool { return shared.Used() == 0 })
}

func oversize(r *rig) {
	for _, limit := range []int{100, 100 * kib} {
		r.server, r.PeerOptions.Limits.MaxMessage = nil, limit
		p := r.connect()
		p.call(limit)
		for _, size := range []int{limit + 1, limit + 20*kib, r.Largest} {
			for _, flags := range []transports.Flags{0, transports.Close} {
				stream := p.open()
				sent := p.client.Put(stream, flags, conntest.Pattern(0, size))
				after := p.client.Put(stream, 0, []byte("after"))
				m := p.server.Take(stream)
				if m.Oversize != size || len(m.Body) > 0 {
					r.Fatalf("%d bytes over a limit of %d came with Oversize %d and a body of %d", size, limit, m.Oversize, len(m.Body))
				}
				p.server.Free(m)
				if flags == 0 {
					p.server.Put(stream, transports.Close, []byte("too large"))
					p.client.Expect(stream, []byte("too large"))
				}
				_, _ = sent.Outcome(), after.Outcome() // either may have left before the refusal
				p.call(limit)
				if p.server.Waiting(stream) > 0 {
					r.Error("a message came after an oversized one")
				}
			}
		}
	}
}

// borrow holds many more buffers than a transport would post, and then looks
// whether later traffic has changed them.
func borrow(r *rig) {
	plain := r.connect()
	stream := plain.open()
	plain.bothWays(func(from, to *conntest.End) {
		for _, size := range []int{64, 100 * kib} {
			from.Put(stream, 0, conntest.Pattern(0, size))
			m := to.Take(stream)
			if m.Buffer != nil {
				r.Errorf("%d bytes were lent unasked", size)
			}
			to.Free(m)
		}
	})

	r.server, r.PeerOptions.Borrow = nil, true
	p := r.connect()
	stream = p.newStream()
	p.client.Post(transports.Outgoing{Stream: stream, Flags: transports.Open, Borrow: true})
	p.server.Expect(stream, nil)
	p.bothWays(func(from, to *conntest.End) {
		var held []transports.Message
		defer func() {
			for _, m := range held {
				m.Buffer.Release()
			}
		}()
		for i := range 150 {
			from.Post(transports.Outgoing{Stream: stream, Header: conntest.Pattern(i+1, i), Body: [][]byte{conntest.Pattern(i, 1+mixedSize(i))}})
			m := to.Take(stream)
			to.Release(m.Receipt)
			held = append(held, m)
		}
		p.call(512 * kib)
		for i, m := range held {
			if m.Buffer == nil {
				r.Fatalf("a borrowed message of %d bytes has no buffer", len(m.Body))
			}
			if !bytes.Equal(m.Header, conntest.Pattern(i+1, i)) || !bytes.Equal(m.Body, conntest.Pattern(i, 1+mixedSize(i))) {
				r.Fatalf("borrowed message %d changed while it was held", i)
			}
		}
	})
}

// detach scribbles over messages that are queued, under way and finished.
func detach(r *rig) {
	p := r.connect()
	for _, size := range []int{100, 30 * kib, 1536 * kib} {
		for calls := range 3 {
			stream := p.open()
			const count = 3 // of the largest, the last waits for window
			var sends []*conntest.Sending
			for i := range count {
				body := bytes.Clone(conntest.Pattern(i, size))
				sends = append(sends, p.client.Post(transports.Outgoing{
					Stream: stream, Header: []byte("header"), Body: [][]byte{body[:size/3], body[size/3:]},
				}))
			}
			for range calls {
				p.call(8)
			}
			for _, s := range sends {
				p.client.Detach(&s.Outgoing)
				p.client.Detach(&s.Outgoing)
				heap.Poison(s.Header)
				heap.Poison(s.Body[0])
				heap.Poison(s.Body[1])
				clear(s.Body)
			}
			for i, s := range sends {
				m := p.server.Take(stream)
				if string(m.Header) != "header" || !bytes.Equal(m.Body, conntest.Pattern(i, size)) {
					r.Fatalf("message %d of %d bytes shows what was written after Detach", i, size)
				}
				p.server.Free(m)
				if err := s.Outcome(); err != nil {
					r.Fatal(err)
				}
			}
		}
	}
}

// into resets a stream at various points of a message's landing. The rest of it must
// then stay out of the memory that was offered.
func into(r *rig) {
	p, body, offered := r.connect(), conntest.Pattern(1, mib), make([]byte, mib)
	for delay := range 8 {
		stream := r.newStream()
		opening := p.client.Post(transports.Outgoing{Stream: stream, Flags: transports.Open, Into: offered})
		p.server.Expect(stream, nil)
		p.server.Put(stream, transports.Close, body)
		if delay == 0 {
			p.client.Expect(stream, body)
			continue
		}
		for range delay - 1 {
			p.call(8)
		}
		p.client.Reset(stream)
		p.client.Detach(&opening.Outgoing)
		clear(offered)
		p.call(64 * kib) // its chunks follow those of the message
		if bytes.Count(offered, []byte{0}) != len(offered) {
			r.Fatalf("the memory was written to after Detach, %d calls into the message", delay-1)
		}
		for p.client.Waiting(stream) > 0 {
			p.client.Free(p.client.Take(stream))
		}
	}
}

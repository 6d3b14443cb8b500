package transporttest

import (
	"bytes"
	"errors"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/conntest"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// reset abandons streams from either end, ever later in the life of their
// messages. What arrives all the same must be an intact prefix.
func reset(r *rig) {
	shared := mem.NewBudget(64 * mib)
	r.PeerOptions.Budget, r.PeerOptions.Borrow = shared, true
	p := r.connect()
	sizes := []int{10, 700 * kib, 10, 30 * kib, 1500 * kib, 10}
	p.bothWays(func(from, to *conntest.End) {
		p.bothWays(func(resetter, other *conntest.End) {
			for _, stage := range []int{0, 1, 2, 4, len(sizes)} {
				stream := p.open()
				var sends []*conntest.Sending
				for i, size := range sizes {
					sends = append(sends, from.Put(stream, 0, bytes.Clone(conntest.Pattern(i, size))))
				}
				for i := range stage {
					to.Expect(stream, conntest.Pattern(i, sizes[i]))
				}
				resetter.Reset(stream)
				resetter.Reset(stream)
				for _, s := range sends {
					if err := s.Outcome(); err != nil && !errors.Is(err, transports.ErrStreamEnded) {
						r.Fatalf("a message of a reset stream was notified with %v", err)
					}
					heap.Poison(s.Body[0])
				}
				conntest.Eventually(r, "OnReset", func() bool { return slices.Contains(other.Heard().Resets, stream) })
				p.call(8)
				for i := stage; to.Waiting(stream) > 0; i++ {
					to.Expect(stream, conntest.Pattern(i, sizes[i]))
				}
				p.ended(stream)
			}
		})
	})

	// The peer may or may not hear of a stream that is reset as it opens, but it
	// must not be left holding one.
	stream := p.newStream()
	p.client.Put(stream, transports.Open, []byte("open"))
	p.client.Reset(stream)
	p.call(mib)
	if p.server.Waiting(stream) > 0 {
		p.server.Expect(stream, []byte("open"))
		conntest.Eventually(r, "OnReset", func() bool { return slices.Contains(p.server.Heard().Resets, stream) })
	}
	resets := slices.Concat(p.client.Heard().Resets, p.server.Heard().Resets)
	if slices.Sort(resets); len(slices.Compact(slices.Clone(resets))) != len(resets) {
		r.Errorf("a stream's reset was heard twice: %v", resets)
	}
	conntest.Eventually(r, "the budget to be returned", func() bool { return shared.Used() == 0 })
}

// ended checks that neither end can send on a stream.
func (p pair) ended(stream transports.StreamID) {
	p.Helper()
	p.bothWays(func(from, _ *conntest.End) {
		if err := from.Put(stream, 0).Outcome(); !errors.Is(err, transports.ErrStreamEnded) {
			p.Errorf("a message on an ended stream was notified with %v", err)
		}
	})
}

func closeFlag(r *rig) {
	p := r.connect()
	for _, size := range []int{0, 300 * kib} {
		body := conntest.Pattern(0, size)
		stream := p.newStream()
		p.client.Put(stream, transports.Open|transports.Close, body)
		m := p.server.Take(stream)
		if m.Flags != transports.Open|transports.Close || !bytes.Equal(m.Body, body) {
			r.Errorf("a stream's only message came with flags %b and %d of %d bytes", m.Flags, len(m.Body), size)
		}
		p.server.Free(m)
		p.ended(stream)

		p.bothWays(func(closer, other *conntest.End) {
			stream := p.open()
			var last *conntest.Sending
			for range flood / mib {
				last = other.Put(stream, 0, conntest.Pattern(0, mib))
			}
			// Until the window is full, a closer that drops what comes would let the flood through.
			conntest.Eventually(r, "a full window", func() bool { return closer.Waiting(stream) >= 2 })
			closer.Put(stream, 0, conntest.Pattern(1, 100*kib))
			sent := closer.Put(stream, transports.Close, body)
			other.Expect(stream, conntest.Pattern(1, 100*kib))
			other.Expect(stream, body)
			if err := sent.Outcome(); err != nil {
				r.Errorf("the closing message was notified with %v", err)
			}
			if err := last.Outcome(); !errors.Is(err, transports.ErrStreamEnded) {
				r.Errorf("a message that waited for window when its stream closed was notified with %v", err)
			}
			p.ended(stream)
		})

		// When two closing messages cross, neither end may wait for the other.
		p.bothWays(func(first, second *conntest.End) {
			stream := p.open()
			ours, theirs := first.Put(stream, transports.Close, body), second.Put(stream, transports.Close, conntest.Pattern(0, mib))
			_, _ = ours.Outcome(), theirs.Outcome()
			p.ended(stream)
		})
	}
}

func drain(r *rig) {
	p := r.connect()
	stream := p.open()
	p.server.Drain()
	p.server.Drain()
	conntest.Eventually(r, "OnDrain", func() bool { return p.client.Heard().Drains > 0 })
	p.bothWays(func(from, to *conntest.End) {
		from.Put(stream, 0, conntest.Pattern(0, 100*kib))
		to.Expect(stream, conntest.Pattern(0, 100*kib))
	})
	if client, server := p.client.Heard().Drains, p.server.Heard().Drains; client != 1 || server != 0 {
		r.Errorf("OnDrain was called %d times at the peer, and %d times at the end that drained", client, server)
	}
}

// closing ends a connection that has messages at every stage in both directions.
func closing(r *rig) {
	r.PeerOptions.Borrow = true
	for _, clientCloses := range []bool{true, false} {
		p := r.connect()
		bystander := p.neighbour()
		closer, other := p.server, p.client
		if clientCloses {
			closer, other = other, closer
		}
		streams := []transports.StreamID{p.open(), p.open()}
		stuck := map[*conntest.End]*conntest.Sending{}
		p.bothWays(func(from, _ *conntest.End) {
			for _, stream := range streams {
				for _, size := range []int{10, flood, 30 * kib, mib} {
					stuck[from] = from.Put(stream, 0, conntest.Pattern(0, size))
					from.BeforeClose(stuck[from])
				}
			}
		})
		p.call(8)
		if err := closer.Close(); err != nil {
			r.Fatal(err)
		}
		if cause := closer.Heard().Cause; !errors.Is(cause, transports.ErrClosed) {
			r.Errorf("after Close, the cause is %v", cause)
		}
		if cause := other.Ended(); !errors.Is(cause, transports.ErrPeerClosed) {
			r.Errorf("after the peer's Close, the cause is %v", cause)
		}
		p.bothWays(func(end, _ *conntest.End) {
			if stuck[end].Outcome() == nil {
				r.Error("a message that never left was notified of success")
			}
			// Every method stays safe.
			late := end.Put(streams[0], 0, []byte("late"))
			end.Detach(&late.Outgoing)
			if late.Outcome() == nil {
				r.Error("a message was sent on a closed connection")
			}
			end.Reset(streams[0])
			end.Drain()
			end.Stats()
		})
		if !r.Solitary {
			bystander.call(100 * kib)
		}
	}
}

func closeBeforeStart(r *rig) {
	r.PeerOptions.Borrow = true
	dialled, accepted := r.dial()
	client := conntest.Start(r, dialled)
	err := client.Put(1, transports.Open, []byte("unheard")).Outcome()
	if err := errors.Join(err, accepted.Close()); err != nil {
		r.Fatal(err)
	}
	if cause := client.Ended(); !errors.Is(cause, transports.ErrPeerClosed) {
		r.Errorf("after the peer's Close, the cause is %v", cause)
	}
}

package transporttest

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
)

func info(r *rig) {
	p := r.connect()
	client, server := p.client.Link.Info(), p.server.Link.Info()
	if name := r.Transport.Name(); client.Transport != name || server.Transport != name {
		r.Errorf("the transport %s calls itself %q and %q", name, client.Transport, server.Transport)
	}
	if client.Device != server.PeerDevice || client.PeerDevice != server.Device || client.MTU != server.MTU ||
		client.Controller != server.Controller || client.Recovery != server.Recovery {
		r.Errorf("the ends disagree: %v, and %v", client, server)
	}
	record, chunk := p.client.Link.Sizes()
	peerRecord, peerChunk := p.server.Link.Sizes()
	if min(record, peerRecord, chunk) < transports.MinSize || chunk != peerChunk {
		r.Errorf("the records have %d and %d bytes, and the chunks %d and %d", record, peerRecord, chunk, peerChunk)
	}
}

func setUp(r *rig) {
	for _, r.Sealed = range []bool{false, true} {
		r.server = nil
		p := r.connect()
		p.call(100 * kib)
		p.bothWays(func(end, _ *conntest.End) {
			if info := end.Info(); info.Sealed != r.Sealed || (info.TLS != nil) != r.Sealed {
				r.Errorf("with TLS %v, an end is %v", r.Sealed, info)
			}
		})
	}
}

// around lists sizes up to most. They go by powers of two, since that is where transports
// change their ways, and a transport's own headers move those boundaries down.
func around(most int) []int {
	all := []int{0, 1, most - 1, most}
	for size := 4; size < most; size *= 2 {
		all = append(all, size-1, size, size+1)
		for less := 8; less <= 72 && size >= kib && size <= 16*kib; less += 8 {
			all = append(all, size-less)
		}
	}
	return all
}

func sizes(r *rig) {
	p := r.connect()
	p.bothWays(func(from, to *conntest.End) {
		record, chunk := from.Sizes()
		for i, size := range around(record) {
			from.SendRecord(testutil.Pattern(i, size))
			r.same(to.TakeRecord(), testutil.Pattern(i, size))
		}
		for i, size := range around(chunk) {
			from.SendChunk(testutil.Pattern(i, size))
			r.same(to.TakeChunk(), testutil.Pattern(i, size))
		}
	})
	p.call(r.Largest)
	p.settle()
}

func pieces(r *rig) {
	p := r.connect()
	random := rand.New(rand.NewPCG(1, 1))
	_, most := p.client.Sizes()
	for i, c := range []struct{ size, longest int }{{100, 1}, {5000, 3}, {30 * kib, 700}, {40 * kib, 8}, {most, 5000}, {most, most}} {
		body := testutil.Pattern(i, min(c.size, most))
		cut := [][]byte{nil}
		for rest := body; len(rest) > 0; {
			n := min(len(rest), random.IntN(c.longest+1))
			cut, rest = append(cut, rest[:n]), rest[n:]
		}
		cut = append(cut, nil)
		p.bothWays(func(from, to *conntest.End) {
			from.SendChunk(cut...)
			r.same(to.TakeChunk(), body)
		})
	}
	p.settle()
}

// emptyChunks are what is left of a call that was cancelled after it announced them.
func emptyChunks(r *rig) {
	p := r.connect()
	p.bothWays(func(from, to *conntest.End) {
		_, most := from.Sizes()
		sizes := []int{0, most, 0, 0, 1, 0}
		for i, size := range sizes {
			from.Announce(most)
			if size == 0 {
				from.SendUnannounced()
			} else {
				from.SendUnannounced(testutil.Pattern(i, size))
			}
		}
		for i, size := range sizes {
			r.same(to.TakeChunk(), testutil.Pattern(i, size))
		}
	})
	p.settle()
}

// mixedSize is mostly small, and now and then large.
func mixedSize(i int) int {
	if i%16 == 5 {
		return 33*kib + i*997%(100*kib)
	}
	return 1 + i*131%3000
}

// order has both ends send at once. No chunk gets a landing before its record.
func order(r *rig) {
	const count = 1000
	p := r.connect()
	var senders sync.WaitGroup
	defer senders.Wait()
	p.bothWays(func(from, to *conntest.End) {
		to.SetAhead(0)
		senders.Go(func() {
			for i := range count {
				from.Send(testutil.Pattern(i, mixedSize(i)))
			}
		})
	})
	p.bothWays(func(_, to *conntest.End) {
		for i := range count {
			to.Expect(testutil.Pattern(i, mixedSize(i)))
		}
	})
	p.settle()
}

func beforeStart(r *rig) {
	client, server := r.dial()
	client.Start()
	client.Send([]byte("first"))
	client.Send([]byte("second"))
	testutil.Eventually(r, "the records to be taken", func() bool { return client.Pending() == 0 })
	server.Start()
	server.Expect([]byte("first"))
	server.Expect([]byte("second"))
}

// chunksAhead holds records back, as a path does that loses one.
func chunksAhead(r *rig) {
	p := r.connect()
	p.bothWays(func(from, to *conntest.End) {
		_, most := from.Sizes()
		for _, sizes := range [][]int{{most, 1}, {0, most}, {100}} {
			sent := from.Counts().Sent
			for i, size := range sizes {
				from.SendUnannounced(testutil.Pattern(i, size))
			}
			testutil.Eventually(r, "a chunk to leave", func() bool { return r.AwaitsLandings || from.Counts().Sent > sent })
			p.call(8)
			for _, size := range sizes {
				from.Announce(max(size, 1))
			}
			for i, size := range sizes {
				r.same(to.TakeChunk(), testutil.Pattern(i, size))
			}
			p.settle()
		}
	})
}

// recordsAhead checks that a record does not wait for all the chunks that are queued.
func recordsAhead(r *rig) {
	p := r.connect()
	_, most := p.client.Sizes()
	count, chunk := r.Largest/most, testutil.Pattern(0, most)
	arrived := make(chan int, 1)
	p.server.SetHook(func([]byte) (bool, error) {
		arrived <- p.server.Counts().Received
		return true, nil
	})
	// A test that loses the processor may send too late, and so tries again. A
	// transport that queues in order fails every time.
	const tries = 10
	for try := range tries {
		for range count {
			p.client.Announce(most)
		}
		for range count {
			p.client.SendUnannounced(chunk)
		}
		p.client.SendRecord(nil)
		p.server.TakeRecord()
		for range count {
			r.same(p.server.TakeChunk(), chunk)
		}
		if <-arrived < (try+1)*count {
			return
		}
	}
	r.Errorf("a record waited for %d bytes of chunks, %d times in a row", r.Largest, tries)
}

// pausedReader stops the receiving end within a call, as a debugger would. The sender must
// not take more than it can hold, nor lose any of it.
func pausedReader(r *rig) {
	// Sockets may hold several MiB.
	const pause, tooMuch = 50 * time.Millisecond, 32 * mib
	flood := min(r.Largest, tooMuch)
	p := r.connect()
	_, most := p.client.Sizes()
	p.server.SetHook(func([]byte) (bool, error) {
		p.server.SetHook(nil)
		p.client.Send(testutil.Pattern(0, flood))
		for i := range 200 {
			p.client.Send(testutil.Pattern(i, 1000))
		}
		time.Sleep(pause)
		if sent := p.client.Counts().Sent; sent*most >= tooMuch {
			r.Errorf("%d chunks were sent to a peer that took none", sent)
		}
		return true, nil
	})
	p.client.SendRecord(nil)
	p.server.TakeRecord()
	p.server.Expect(testutil.Pattern(0, flood))
	for i := range 200 {
		p.server.Expect(testutil.Pattern(i, 1000))
	}
	p.settle()
}

func (r *rig) same(got, want []byte) {
	r.Helper()
	if !bytes.Equal(got, want) {
		r.Fatalf("%d bytes came as %d, or changed", len(want), len(got))
	}
}

func allZero(b []byte) bool { return !slices.ContainsFunc(b, func(c byte) bool { return c != 0 }) }

package transporttest

import (
	"bytes"
	"cmp"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// pollers connects, and skips the test unless the links are pollers.
func (r *rig) pollers() pair {
	r.Helper()
	p := r.connect()
	if p.client.Poller == nil || p.server.Poller == nil {
		r.Skip("the link is no Poller")
	}
	return p
}

// meddle calls f within Do, again and again, until f returns true.
func (r *rig) meddle(e *conntest.End, f func() bool) {
	r.Helper()
	testutil.Eventually(r, "the chunks to pass", func() (done bool) {
		e.Poller.Do(func() { done = f() })
		if cause := e.Cause(); cause != nil {
			r.Fatal(cause)
		}
		return done
	})
}

// detach overwrites each chunk as soon as it sees it in the link.
func detach(r *rig) {
	const count = 24
	for _, unread := range []bool{false, true} {
		p := r.pollers()
		_, size := p.client.Sizes()
		var chunks [][]byte
		for i := range count {
			chunks = append(chunks, bytes.Clone(testutil.Pattern(i, size)))
		}
		for _, chunk := range chunks {
			p.client.SendChunk(chunk[:size/3], chunk[size/3:])
		}
		next, detached := 0, map[int]bool{}
		r.meddle(p.client, func() bool {
			for sent := p.client.Counts().Sent; next < sent+p.client.InLink(); next++ {
				if next >= sent {
					p.client.Poller.Detach(uint64(next), unread)
					detached[next] = true
				}
				heap.Poison(chunks[next])
			}
			return next == count
		})
		for i := range count {
			got, want := p.server.TakeChunk(), testutil.Pattern(i, size)
			// What had not left by then may be zeros, and packets may leave in any order.
			for j := 0; unread && detached[i] && j < min(len(got), size); j++ {
				got[j] = cmp.Or(got[j], want[j])
			}
			r.same(got, want)
		}
		p.settle()
		r.Logf("%d of %d chunks were detached", len(detached), count)
	}
}

// divert takes back every other landing that it sees in the link.
func divert(r *rig) {
	const count = 24
	p := r.pollers()
	_, size := p.client.Sizes()
	var landings [][]byte
	p.server.SetAhead(0)
	p.server.SetLandings(func(size int) ([]byte, *mem.Buffer) {
		landings = append(landings, make([]byte, size))
		return landings[len(landings)-1], nil
	})
	for i := range count {
		p.client.SendChunk(testutil.Pattern(i, size))
	}
	next, diverted := 0, map[int]bool{}
	r.meddle(p.server, func() bool {
		for next = max(next, p.server.Counts().Received); next < len(landings); next++ {
			if next%2 == 0 {
				p.server.Poller.Divert(uint64(next))
				clear(landings[next])
				diverted[next] = true
			}
		}
		return p.server.Counts().Received == count
	})
	for i := range count {
		got := p.server.TakeChunk()
		if !diverted[i] {
			r.same(got, testutil.Pattern(i, size))
		} else if len(got) != size || !allZero(landings[i]) {
			r.Fatalf("chunk %d came with %d bytes, or landed where it was diverted from", i, len(got))
		}
	}
	r.Logf("%d of %d chunks were diverted", len(diverted), count)
}

// alloc lands chunks in the link's own buffers, and holds many more than it would post.
func alloc(r *rig) {
	const count = 150
	p := r.pollers()
	_, most := p.client.Sizes()
	held := make(chan *mem.Buffer, count)
	defer func() {
		for len(held) > 0 {
			(<-held).Release()
		}
	}()
	p.server.SetLandings(func(size int) ([]byte, *mem.Buffer) {
		b := p.server.Poller.Alloc(size)
		b.Retain()
		held <- b
		return b.Bytes()[:size], b
	})
	chunk := func(i int) []byte { return testutil.Pattern(i, min(mixedSize(i), most)) }
	for i := range count {
		p.client.SendChunk(chunk(i))
	}
	for i := range count {
		r.same(p.server.TakeChunk(), chunk(i))
	}
	for i := range count {
		b := <-held
		defer b.Release()
		r.same(b.Bytes()[:len(chunk(i))], chunk(i))
	}
}

func wait(r *rig) {
	p := r.pollers()
	ready, cancel := make(chan struct{}, 1), make(chan struct{})
	time.AfterFunc(time.Millisecond, func() { ready <- struct{}{} })
	if !p.client.Poller.Wait(ready, nil, false) || len(ready) > 0 {
		r.Error("Wait did not take a signal that came from another goroutine")
	}
	p.client.Poller.Do(func() { p.client.Poller.Signal(ready) })
	if !p.client.Poller.Wait(ready, nil, true) {
		r.Error("Wait did not take a signal from within Do")
	}
	time.AfterFunc(time.Millisecond, func() { close(cancel) })
	if p.client.Poller.Wait(ready, cancel, true) {
		r.Error("a cancelled Wait returned true")
	}
	// A waiter that has left must not have taken the polling with it.
	p.server.SendChunk(testutil.Pattern(0, 100))
	p.server.Poller.Flush()
	testutil.Eventually(r, "a chunk that nobody waits for", func() bool { return p.client.Waiting() == 1 })
}

// blockingJobs has jobs block that were expected to, and jobs that were not.
func blockingJobs(r *rig) {
	const count = 8
	p := r.pollers()
	var started, finished atomic.Int32
	release := make(chan struct{})
	block := func() {
		started.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
		finished.Add(1)
	}
	p.server.SetHook(func(record []byte) (bool, error) {
		job := conntest.Job{Func: block}
		if string(record) == "quick" {
			job.Kind = new(transports.Habit)
		}
		p.server.Poller.Run(job)
		return false, nil
	})
	for range count / 2 {
		p.client.SendRecord([]byte("quick"))
		p.client.SendRecord([]byte("slow"))
	}
	testutil.Eventually(r, "every job to start", func() bool { return started.Load() == count })
	p.server.SetHook(nil)
	p.call(100 * kib)
	close(release)
	testutil.Eventually(r, "every job to finish", func() bool { return finished.Load() == count })
	p.call(8)
	if n := started.Load(); n != count {
		r.Errorf("%d jobs ran %d times", count, n)
	}
}

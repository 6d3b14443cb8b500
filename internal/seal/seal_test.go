package seal

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
)

func TestKeysChangeByVolumeAndNoNonceRepeats(t *testing.T) {
	client, server := newEnds(t)
	client.serial = 1<<epochShift - 100
	straggler := client.seal(1, opens, text(medium))
	if client.serial>>epochShift != 1 {
		t.Fatalf("%d bytes took the serial number only to %#x", medium, client.serial)
	}
	type use struct {
		block [16]byte // stands for the key
		nonce [nonceSize]byte
	}
	used := map[use]bool{}
	for i := range transports.StreamID(40) {
		if i%10 == 9 {
			client.serial += 1 << epochShift
		}
		m := client.seal(2+i, opens, text(int(i%4)*minSegment))
		server.take(m)
		for _, keys := range []*keyring{&client.sending, &client.hearing} {
			s := sealer{label: parseLabel(m.Header)}
			s.key = keys.keyOf(s.serial)
			for part := range 4 {
				u := use{[16]byte(s.key.Seal(nil, make([]byte, nonceSize), nil, nil)), [nonceSize]byte(s.nonceOf(part))}
				if used[u] {
					t.Fatalf("message %d uses a key and a nonce again", i)
				}
				used[u] = true
			}
		}
	}
	keys := map[[16]byte]bool{}
	for u := range used {
		keys[u.block] = true
	}
	server.take(straggler)
	if len(keys) != 2*5 || len(server.heard) != 41 || !bytes.Equal(server.heard[40].Body, text(medium)) {
		t.Errorf("two directions had %d keys in five epochs, and %d of 41 messages came", len(keys), len(server.heard))
	}
}

func TestLedgerMatchesASet(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var l ledger
		seen := map[uint64]bool{}
		for i := range uint64(300) {
			n := random.Uint64N(i/2 + 10)
			if l.admit(n) == seen[n] {
				t.Fatalf("seed %d: for %d, seen %v, the ledger is wrong: %+v", seed, n, seen[n], l)
			}
			seen[n] = true
		}
	}
}

func TestLedgerIsBoundedAndFailsSafe(t *testing.T) {
	var l ledger
	for n := uint64(1); n < 1<<20; n++ {
		l.admit(n)
	}
	if !l.admit(0) {
		t.Error("a stream that many had overtaken was refused")
	}
	first := l.next
	for i := range uint64(2 * maxGaps) {
		l.admit(first + 2*i + 1)
	}
	if len(l.gaps) > maxGaps || l.admit(first) || l.admit(first+1) || !l.admit(l.next-2) {
		t.Errorf("with %d gaps, the ledger gave up on the wrong ones", len(l.gaps))
	}
}

func TestALargeMessageHoldsUpOnlyItsStream(t *testing.T) {
	client, server := newEnds(t)
	job := server.offer(client.seal(1, opens, text(large)))
	server.take(client.seal(1, 0, text(small)), client.seal(2, opens, nil))
	server.path.handler.OnReset(1)
	_ = server.path.Close()
	if job == nil || job.Habit().Quick() || server.log != "m" || server.heard[0].Stream != 2 {
		t.Fatalf("before the job %v ran, the handler heard %q", job != nil, server.log)
	}
	job.Run()
	<-server.done
	if server.log != "mmmrc" || !bytes.Equal(server.heard[1].Body, text(large)) || !bytes.Equal(server.heard[2].Body, text(small)) {
		t.Errorf("the handler heard %q", server.log)
	}
}

func TestWhatIsBeingOpenedEndsWithItsStream(t *testing.T) {
	for name, end := range map[string]func(*end){
		"reset": func(e *end) { e.Reset(1) },
		"close": func(e *end) { e.post(1, transports.Close, nil) },
	} {
		client, server := newEnds(t)
		server.take(client.seal(1, opens, nil))
		job := server.offer(client.seal(1, 0, text(large)))
		server.take(client.seal(1, 0, text(small)))
		end(server)
		if job.Run(); server.log != "m" || server.path.held != 0 {
			t.Errorf("after a %s, the handler heard %q and %d receipts are held", name, server.log, server.path.held)
		}
	}
}

func TestConcurrentSendsOnOneStreamKeepTheirPositions(t *testing.T) {
	client, server := newEnds(t)
	client.post(1, opens, nil)
	const senders, each = 8, 50
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			for i := range each {
				client.post(1, 0, text(i%3*joinBelow))
			}
		})
	}
	running.Wait()
	if server.take(client.path.sent...); len(server.heard) != 1+senders*each {
		t.Errorf("%d messages came", len(server.heard))
	}
}

// Sends and a reset come while the Open is still on its way down.
func TestNothingOvertakesAnOpen(t *testing.T) {
	for _, reset := range []bool{false, true} {
		client, server := newEnds(t)
		resetsBefore := 0
		client.path.before = func(m *transports.Outgoing) {
			if m.Flags != opens {
				return
			}
			if client.post(1, 0, nil); reset {
				client.Reset(1)
			}
			client.post(1, closes, nil)
			resetsBefore = client.path.resets
		}
		client.post(1, opens, nil)
		server.take(client.path.sent...)
		if want := map[bool]string{false: "mmm", true: "mm"}[reset]; server.log != want || reset == (client.path.resets == resetsBefore) {
			t.Errorf("reset %v: the peer heard %q, and %d resets came after the Open", reset, server.log, client.path.resets-resetsBefore)
		}
		if _ = client.Close(); client.streams.Len() > 0 {
			t.Error("an ended stream is remembered")
		}
	}
}

// A loop carries messages straight to a handler, without a copy.
type loop struct {
	transports.Conn
	handler transports.Handler
	peer    *loop
	message transports.Message
}

func (l *loop) Start(h transports.Handler) { l.handler = h }

func (l *loop) Send(m *transports.Outgoing) {
	l.message = transports.Message{Stream: m.Stream, Flags: m.Flags, Header: m.Header, Body: m.Body[0]}
	if job := l.peer.handler.OnMessage(&l.message); job != nil {
		job.Run()
	}
	m.Notify.Sent(nil)
}

type counter struct {
	transports.Handler
	bytes int
}

func (c *counter) OnMessage(m *transports.Message) transports.Job {
	c.bytes += len(m.Body)
	return nil
}

// looped returns a function that seals and opens a message of this size.
func looped(t testing.TB, size int) (func(), *counter) {
	far := new(loop)
	limits, heard := transports.Limits{MaxMessage: size}, new(counter)
	var client transports.Conn
	for _, inner := range []*loop{far, {peer: far}} {
		var err error
		if client, err = Wrap(inner, Config{Session: session(), Accepting: inner == far, Limits: limits, PeerLimits: limits}); err != nil {
			t.Fatal(err)
		}
		client.Start(heard)
	}
	m := &transports.Outgoing{Flags: opens | closes, Header: text(30), Body: [][]byte{text(24), text(size - 24)}, Notify: ignored{}}
	return func() {
		m.Stream++
		client.Send(m)
	}, heard
}

func TestMessagesCostNoAllocation(t *testing.T) {
	if heap.Poisons {
		t.Skip("the race detector empties pools")
	}
	for _, size := range []int{small, medium, large} {
		send, heard := looped(t, size)
		if allocs := testing.AllocsPerRun(50, send); allocs != 0 || heard.bytes != 51*size {
			t.Errorf("messages of %d bytes cost %v allocations, and %d bytes came", size, allocs, heard.bytes)
		}
	}
}

func BenchmarkSealAndOpen(b *testing.B) {
	for _, size := range []int{64, 4 << 10, 1 << 20, 64 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			send, _ := looped(b, size)
			b.SetBytes(int64(size))
			for b.Loop() {
				send()
			}
		})
	}
}

package mux

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const large = 4 * EagerLimit

func TestClosingMessagesCross(t *testing.T) {
	for _, sizes := range [][2]int{{0, 0}, {0, large}, {large, 0}, {large, large}} {
		for _, headStart := range []bool{false, true} {
			a, b := newEnd(t, false, transports.Options{}), newEnd(t, true, transports.Options{})
			a.put(1, transports.Open, 0)
			settle(t, a, b)
			first := a.put(1, transports.Close, sizes[0])
			if headStart {
				if err := b.Receive(a.pack(), nil); err != nil {
					t.Fatal(err)
				}
			}
			second := b.put(1, transports.Close, sizes[1])
			settle(t, a, b)
			if first.told != 1 || second.told != 1 || a.streams.Len()+b.streams.Len() > 0 {
				t.Errorf("sizes %v, head start %t: notified %d and %d times, with %d and %d streams left",
					sizes, headStart, first.told, second.told, a.streams.Len(), b.streams.Len())
			}
		}
	}
}

// A message that needs the whole budget must not be charged for its announcement
// first, as small messages are while credit is short.
func TestMessageDoesNotWaitForItsOwnCharge(t *testing.T) {
	const size = 1 << 20
	a, b := newEnd(t, false, transports.Options{}), newEnd(t, true, transports.Options{Budget: mem.NewBudget(size)})
	for stream := range transports.StreamID(creditWindow / 2 / messageOverhead) {
		a.put(stream+2, transports.Open, 0)
	}
	settle(t, a, b)
	a.put(1, transports.Open, size)
	settle(t, a, b)
	b.releaseAll()
	settle(t, a, b)
	if b.streams.Get(1).arriving.Len() > 0 {
		t.Fatal("the message still waits, though nothing else is held")
	}
}

func TestSlowHandlersDoNotUseUpCredit(t *testing.T) {
	const count = 2 * creditWindow / messageOverhead
	for _, size := range []int{0, EagerLimit + 1} {
		a, b := newEnd(t, false, transports.Options{}), newEnd(t, true, transports.Options{})
		for stream := range transports.StreamID(count) {
			a.put(stream+1, transports.Open, size)
		}
		if settle(t, a, b); len(b.messages) != count {
			t.Errorf("%d of %d messages of %d bytes came while none was released", len(b.messages), count, size)
		}
	}
}

// grpc-go 1455.
func TestDeclaredLengthIsNotAllocatedOnTrust(t *testing.T) {
	budget := mem.NewBudget(1 << 20)
	e := newEnd(t, true, transports.Options{Budget: budget})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e.feed(t, announce(1, transports.LargestMaxMessage), announce(2, 1<<20))
	for stream := range transports.StreamID(100) {
		e.feed(t, announce(stream+3, transports.DefaultMaxMessage))
	}
	runtime.ReadMemStats(&after)
	if grown := after.TotalAlloc - before.TotalAlloc; grown > 2<<20 || budget.Used() != 1<<20 {
		t.Errorf("announcements took %d bytes, and %d of the budget", grown, budget.Used())
	}
	if len(e.messages) != 1 || e.messages[0].Oversize != transports.LargestMaxMessage {
		t.Errorf("the oversized message came as %+v", e.messages)
	}
}

// Each queue's head is kept from moving while streams come and go behind it.
func TestAbandonedStreamsDoNotPileUp(t *testing.T) {
	for name, stream := range map[string]func(int) transports.StreamID{
		"new numbers": func(i int) transports.StreamID { return transports.StreamID(i + 10) },
		"one number":  func(int) transports.StreamID { return 10 },
	} {
		for queue, budget := range map[string]*mem.Budget{"unreserved": mem.NewBudget(large), "granting": nil} {
			t.Run(name+"/"+queue, func(t *testing.T) {
				e := newEnd(t, true, transports.Options{Budget: budget})
				e.credit = 0
				e.feed(t, announce(1, large), announce(2, large))
				e.put(1, 0, 0)
				record := make([]byte, 4096)
				for i := range 2000 {
					e.feed(t, announce(stream(i), EagerLimit+1))
					e.put(stream(i), 0, 0)
					e.feed(t, frame{kind: frameReset, stream: stream(i)})
					e.Pack(record)
				}
				if n := max(e.unreserved.Len(), e.granting.Len(), e.ready.Len()); n > 3*pruneSlack {
					t.Errorf("two streams have queues of %d, %d and %d", e.unreserved.Len(), e.granting.Len(), e.ready.Len())
				}
				e.feed(t, frame{kind: frameCredit, value: creditWindow})
				if s, a := e.nextStream(), e.nextToGrant(); s == nil || s.id != 1 || a == nil || a.Stream != 1 {
					t.Error("a live stream lost its place")
				}
				e.feed(t, frame{kind: frameReset, stream: 1})
				if a := e.nextToGrant(); a == nil || a.Stream != 2 {
					t.Error("a waiting message lost its place")
				}
			})
		}
	}
}

// A reset ends the stream, and not the device's hold on memory (Mooncake 1567).
func TestResetLeavesBuffersWithTheLink(t *testing.T) {
	a, b := newEnd(t, false, transports.Options{}), newEnd(t, true, transports.Options{Borrow: true})
	held := mem.Held()
	sent := a.put(1, transports.Open, large)
	if err := errors.Join(b.Receive(a.pack(), nil), a.Receive(b.pack(), nil)); err != nil {
		t.Fatal(err)
	}
	a.TakeChunk(nil)
	a.Reset(1)
	b.Reset(1)
	if sent.told > 0 {
		t.Error("the sender got its memory back while the link had a chunk of it")
	}
	if a.ChunkSent(); sent.told != 1 || !errors.Is(sent.err, transports.ErrStreamEnded) {
		t.Errorf("after the last chunk, the notifier has heard %+v", sent)
	}
	for range b.granted {
		if mem.Held() < held+large {
			t.Fatal("a buffer went back to the pool while a receive was posted onto it")
		}
		if err := b.Landed(0); err != nil {
			t.Fatal(err)
		}
	}
	if mem.Held() != held || len(b.messages) > 0 {
		t.Errorf("after the last receive, %d bytes are held and %d messages came", mem.Held()-held, len(b.messages))
	}
}

func TestViolations(t *testing.T) {
	open := frame{kind: frameMessage, flags: transports.Open, stream: 1}
	full := frame{kind: frameMessage, value: EagerLimit, stream: 1}
	for want, record := range map[string][]byte{
		"multiple of 8":       make([]byte, 20),
		"inside a frame":      make([]byte, 8),
		"unknown kind":        make([]byte, FrameSize),
		"wrong kind of frame": encode(frame{kind: frameAnnounce, value: 1}),
		"may not open":        encode(open, open),
		"than its credit":     encode(slices.Repeat([]frame{full}, creditWindow/EagerLimit)...),
		"than the window":     encode(announce(1, streamWindow), full),
		"chunks at once":      encode(frame{kind: frameGrant, value: MaxGrants + 1}),
		"second or an":        encode(frame{kind: frameProbe}, frame{kind: frameProbe}),
		"oversized probe":     encode(frame{kind: frameEcho, value: probeSize + 1}),
	} {
		if err := newEnd(t, true, transports.Options{}).Receive(record, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if err := newEnd(t, false, transports.Options{}).Receive(encode(open), nil); err == nil {
		t.Error("the accepting end opened a stream")
	}
	e := newEnd(t, true, transports.Options{})
	if e.Landed(0) == nil {
		t.Error("a chunk was taken without a grant")
	}
	e.feed(t, announce(1, large))
	if e.pack(); e.Landed(testChunk-1) == nil {
		t.Error("a short chunk was taken, and would have shown old memory")
	}
}

func TestBorrowedCallDoesNotAllocate(t *testing.T) {
	if heap.Poisons {
		t.Skip("the race detector makes pools forget")
	}
	a, b := newEnd(t, false, transports.Options{}), newEnd(t, true, transports.Options{Borrow: true})
	request := transports.Outgoing{Flags: transports.Open, Borrow: true, Body: [][]byte{make([]byte, 64)}, Notify: new(outcome)}
	reply := transports.Outgoing{Flags: transports.Close, Body: request.Body, Notify: request.Notify}
	record := make([]byte, 4096)
	carry := func(from, to *end, out *transports.Outgoing) {
		out.Stream++
		from.Send(out)
		if err := to.Receive(record[:from.Pack(record)], nil); err != nil || len(to.messages) != 1 {
			t.Fatalf("%d messages came: %v", len(to.messages), err)
		}
		to.releaseAll()
	}
	if n := testing.AllocsPerRun(1000, func() { carry(a, b, &request); carry(b, a, &reply) }); n > 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func TestAMessageThatBeganBeforeItsStreamIsDropped(t *testing.T) {
	client := newEnd(t, false, transports.Options{})
	early := encode(frame{kind: frameMessage, header: 3, value: 5, stream: 1})
	before := client.Receive(early[:FrameSize], nil)
	client.put(1, transports.Open, 0)
	if after := client.Receive(early[FrameSize:], nil); before != nil || after != nil || len(client.messages) > 0 {
		t.Errorf("its parts gave %v and %v, and %d messages came", before, after, len(client.messages))
	}
}

// FuzzReceive plays a peer that sends anything, while steps decide what the link
// and the user do in between. Closing must give back every buffer and all the budget.
func FuzzReceive(f *testing.F) {
	small := frame{kind: frameMessage, flags: transports.Open, header: 3, value: 5, stream: 1}
	f.Add(encode(small, frame{kind: frameGrant, value: 3, stream: 1}, frame{kind: frameReset, stream: 1}), []byte{4, 9, 3, 2, 2, 3, 0, 0})
	f.Add(encode(announce(1, large), announce(2, large), frame{kind: frameMessage, flags: transports.Close, stream: 1}), []byte{3, 4, 5, 6, 7, 8, 0, 0, 0})
	reply := frame{kind: frameAnnounce, flags: transports.Close, header: 1, value: EagerLimit + 1, stream: 1}
	f.Add(encode(frame{kind: frameGrant, value: 3, stream: 2}, reply, frame{kind: frameWindow, value: 9, stream: 2}), []byte{6, 3, 6, 5, 3, 0})
	f.Add(encode(frame{kind: frameProbe, value: 8}, frame{kind: frameDrain}, frame{kind: frameCredit, value: 9}), []byte{1})
	f.Add(encode(frame{kind: frameMessage, value: 400, stream: 3}), []byte{3<<3 | 1, 6})
	f.Fuzz(func(t *testing.T, data, steps []byte) {
		accepting := len(steps)%4 < 2
		e := newEnd(t, accepting, transports.Options{
			Borrow: len(steps)%2 == 0, Budget: mem.NewBudget(large), Limits: transports.Limits{MaxMessage: 2 * large},
		})
		var sends []*outcome
		opens := map[transports.StreamID]transports.Flags{3: transports.Open} // by its first message
		if !accepting {
			sends = append(sends, e.put(1, transports.Open, 0), e.put(2, transports.Open, EagerLimit+1))
			e.pack()
		}
		for _, step := range slices.Concat(steps[:min(len(steps), 64)], bytes.Repeat([]byte{255}, 8)) {
			n := min(len(data), 8*int(step))
			err := e.Receive(data[:n], nil)
			data = data[n:]
			switch stream := transports.StreamID(step >> 3 & 3); step & 7 {
			case 0:
				e.releaseAll()
			case 1:
				sends = append(sends, e.put(stream, opens[stream]|transports.Flags(step>>4)&transports.Close, int(step>>6)*EagerLimit))
				delete(opens, stream)
			case 2:
				e.Reset(stream)
			case 3:
				if _, ok := e.NextChunk(); ok {
					e.TakeChunk(nil)
				}
			case 4, 5:
				for err == nil && len(e.granted) > 0 {
					err, e.granted = e.Landed(len(e.granted[0])*int(step&1)), e.granted[1:]
				}
			default:
				e.pack()
			}
			for _, m := range e.messages {
				if len(m.Body) > 2*large || m.Oversize > 0 && m.Body != nil {
					t.Fatalf("a body of %d bytes passed the limit", len(m.Body))
				}
			}
			if err != nil {
				break
			}
		}
		e.Close(transports.ErrClosed)
		for _, o := range sends {
			if o.told != 1 {
				t.Errorf("a message was notified %d times", o.told)
			}
		}
	})
}

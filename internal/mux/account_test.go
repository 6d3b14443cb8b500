package mux

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func opening(stream int, size uint32) frame {
	return frame{kind: frameMessage, flags: transports.Open, value: size, stream: transports.StreamID(stream)}
}

func TestSmallMessagesPinFewReceiveBuffers(t *testing.T) {
	const buffer, messages = 64 << 10, 100
	e := newEnd(t, true, transports.Options{Borrow: true})
	for round := range 2 { // the second needs the loans of the first to have ended
		held, lent := mem.Held(), 0
		for i := range messages {
			owner := mem.Get(buffer)
			n := copy(owner.Bytes(), encode(opening(round*messages+i+1, 8)))
			if err := e.Receive(owner.Bytes()[:n], owner); err != nil {
				t.Fatal(err)
			}
			if owner.Shared() {
				lent++
			}
			owner.Release()
		}
		if pinned := mem.Held() - held; lent != maxLenders || pinned > (maxLenders+1)*buffer {
			t.Errorf("%d messages of 8 bytes were lent, and all hold %d bytes", lent, pinned)
		}
		e.releaseAll()
	}
}

// Each oversized message that closes its stream is answered with a reset.
func TestSlowReaderCannotPileUpControlFrames(t *testing.T) {
	e := newEnd(t, true, transports.Options{Limits: transports.Limits{MaxMessage: 1}})
	stream := transports.StreamID(0)
	for range 50 {
		for e.creditTaken+messageOverhead <= creditWindow {
			stream++
			e.feed(t, frame{kind: frameAnnounce, flags: transports.Open | transports.Close, value: large, stream: stream})
		}
		e.releaseAll()
		e.Pack(make([]byte, 64*FrameSize))
	}
	if n := e.control.Len(); n > controlBacklog+creditWindow/messageOverhead || stream <= creditWindow/messageOverhead {
		t.Errorf("%d frames are queued after %d messages", n, stream)
	}
}

func TestHoldings(t *testing.T) {
	budget := mem.NewBudget(large)
	e := newEnd(t, true, transports.Options{Budget: budget})
	expect := func(when string, awaited int, moved uint64, wanting bool) {
		t.Helper()
		if h := e.Holdings(); h != (transports.Holdings{Held: int(budget.Used()), Awaited: awaited, Moved: moved, Wanting: wanting}) {
			t.Errorf("%s: %+v", when, h)
		}
	}
	land := func(size int) {
		t.Helper()
		for e.pack(); len(e.granted) > 0; e.granted = e.granted[1:] {
			if err := e.Landed(size); err != nil {
				t.Fatal(err)
			}
		}
	}
	e.Defer()
	e.feed(t, announce(1, large), announce(2, large))
	expect("during set-up", 0, 0, false)
	e.Begin()
	expect("after it", large, 0, true)
	land(testChunk)
	expect("when the first has arrived", 0, large, true)
	e.releaseAll()
	e.pack()
	e.feed(t, frame{kind: frameReset, stream: 2})
	expect("while the link has the memory of an abandoned one", large, large, false)
	for stream := range ownCredit/messageOverhead + 1 {
		e.feed(t, opening(stream+3, 0))
	}
	expect("with small messages that the budget has no room for", large, large, true)
	e.releaseAll()
	land(0)
	expect("at the end", 0, large, false)
}

package rc

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

// pinLimit is how long a pin may wait for the peer's process.
const pinLimit = time.Second

var errPinned = errors.New("a call that had ended needed its arena's memory back from the RDMA device, " +
	"and the peer did not finish the message for it within " + pinLimit.String())

// pins are the waits for a NIC to finish with memory of the application's arenas. What has been
// posted cannot be taken back, short of ending the link.
type pins struct {
	waits ring.Queue[pin]
	// newest is the channel of the last of those, or nil.
	newest atomic.Pointer[chan struct{}]
}

// A pin ends when so many chunks have been sent, and so many have landed.
type pin struct {
	chunks, landings uint64
	// by is when the link ends if that has not happened.
	by    cc.Time
	ended chan struct{}
}

// Unpinned is for package rdma.
func (l *link) Unpinned() <-chan struct{} {
	if ended := l.pins.newest.Load(); ended != nil {
		return *ended
	}
	return nil
}

func (l *link) pin(chunks, landings uint64) {
	ended := make(chan struct{})
	l.pins.waits.Push(pin{chunks: chunks, landings: landings, ended: ended})
	l.pins.newest.Store(&ended)
	l.Wake()
}

// unpin ends the pins that are over or, with all, every one.
func (l *link) unpin(all bool) {
	for waits := &l.pins.waits; waits.Len() > 0; {
		if p := waits.At(0); !all && (p.chunks > l.chunksDone || p.landings > l.landingsDone) {
			return
		}
		close(waits.Pop().ended)
		if waits.Len() == 0 {
			l.pins.newest.Store(nil)
		}
	}
}

// watchPins returns when to look again.
func (l *link) watchPins(now cc.Time) cc.Time {
	next := cc.Never
	for i := range l.pins.waits.Len() {
		p := l.pins.waits.At(i)
		switch {
		case p.landings <= l.landingsDone && !l.peerIsSoft && !l.suspended: // a NIC takes what is sent by itself, or the path fails
			continue
		case p.by == 0:
			p.by = now.Add(pinLimit)
		case now >= p.by:
			l.Fail(errPinned)
		}
		next = min(next, p.by)
	}
	return next
}

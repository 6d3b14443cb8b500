package group

import (
	"runtime/pprof"
	"strings"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// Forge writes the next call to the feed, with all that its first member knows: the feed's
// key and that member's own. It returns when the call is on its way.
func (s *Sender) Forge(header, body []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.feed
	forger := guard{aead: t.guard.aead}
	for range t.guard.own {
		forger.own = append(forger.own, t.guard.own[0])
	}
	call := mem.Get(prefixSize + len(header) + len(body) + crcSize)
	defer call.Release()
	prefix{number: s.next, header: len(header), body: len(body)}.put(call.Bytes())
	copy(call.Bytes()[prefixSize:], append(header, body...))
	t.end.Write(forger.protect(call))
}

// HasLeft reports whether every server has finished with a sender.
func HasLeft(sender uint64) bool {
	history.Lock()
	defer history.Unlock()
	for key, e := range history.latest {
		if key.sender == sender && e.receiver != nil {
			return false
		}
	}
	return true
}

// SomeoneKnowsItIsStale reports whether a sender has told some server so.
func SomeoneKnowsItIsStale(sender uint64) bool {
	history.Lock()
	defer history.Unlock()
	for key, e := range history.latest {
		if key.sender == sender && e.receiver != nil && e.receiver.currentProgress().stale {
			return true
		}
	}
	return false
}

// HoldsBack reports whether an epoch of a sender has begun at some server, and is parked
// until the calls of the one before it return.
func HoldsBack(sender, epoch uint64) bool {
	history.Lock()
	begun := false
	for key, e := range history.latest {
		begun = begun || key.sender == sender && e.number == epoch
	}
	history.Unlock()
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder never fails
	return begun && strings.Contains(stacks.String(), "(*Receiver).inherit")
}

package group

import (
	"reflect"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// SenderOf and ServerOf find this package's part of an *rpc.Group and of an *rpc.Server.
func SenderOf(group any) *Sender {
	return (*Sender)(reflect.ValueOf(group).Elem().FieldByName("sender").UnsafePointer())
}

func ServerOf(server any) *Server {
	return (*Server)(reflect.ValueOf(server).Elem().FieldByName("groups").Addr().UnsafePointer())
}

// Forge writes the next call to the feed, with all that its first member knows: the feed's
// key and that member's own. It returns when the call is on its way.
func (s *Sender) Forge(header, body []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.feed
	forger := guard{aead: f.guard.aead}
	for range f.guard.own {
		forger.own = append(forger.own, f.guard.own[0])
	}
	call := mem.Get(prefixSize + len(header) + len(body) + crcSize)
	defer call.Release()
	prefix{number: s.next, header: len(header), body: len(body)}.put(call.Bytes())
	copy(call.Bytes()[prefixSize:], append(header, body...))
	f.source.Write(forger.protect(call))
}

// Fed is how many bytes the feed in use has been given.
func (s *Sender) Fed() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	written, _ := s.feed.source.Progress()
	return written
}

// inspect calls f with the server's history of a group, if it has one.
func (s *Server) inspect(key historyKey, f func(*history)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.histories[key]; h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		f(h)
	}
}

// Connections returns how many connections of a sender the server has not finished with, and
// whether it knows that it is stale.
func (s *Server) Connections(sender uint64) (n int, stale bool) {
	s.inspect(historyKey{sender: sender}, func(h *history) { n, stale = h.users, h.stale })
	return n, stale
}

// Position returns the last call of a sender that the server has answered.
func (s *Server) Position(sender uint64) (position uint64) {
	s.inspect(historyKey{sender: sender}, func(h *history) { position = h.position })
	return position
}

// Progress is what a server keeps of a sender's calls.
type Progress struct {
	Position  uint64
	Failed    []uint64
	Connected bool
}

// Progress returns that of a sender, whose name may be empty.
func (s *Server) Progress(name string, sender *Sender) (p Progress) {
	s.inspect(keyOf(&note{Name: name, Sender: sender.id}), func(h *history) {
		p = Progress{h.position, slices.Clone(h.failed), h.users > 0}
	})
	return p
}

// Deafen has the sender read no more of a member's replies, as if they were still on their way. It
// leaves the member in doubt over a call that is never made.
func (s *Sender) Deafen(member int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.members[member]
	m.undecided = append(m.undecided, &Call{prefix: prefix{number: maxCount}, quorum: 1})
}

// Hear has the server follow a newer writer of a name, without telling the older.
func (s *Server) Hear(name string, term uint64) {
	s.inspect(historyKey{name: name}, func(h *history) { h.hello.Term = term })
}

// CancelCalls does what the end of a sender's connection does to its calls, and leaves it open.
func (s *Server) CancelCalls(sender uint64) {
	s.inspect(historyKey{sender: sender}, func(h *history) { h.owner.host.Cancel() })
}

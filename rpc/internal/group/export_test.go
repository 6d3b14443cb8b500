package group

import (
	"reflect"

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

// Connections returns how many connections of a sender the server has not finished with, and
// whether it knows that it is stale.
func (s *Server) Connections(sender uint64) (n int, stale bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.histories[historyKey{sender: sender}]
	if h == nil {
		return 0, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.users, h.stale
}

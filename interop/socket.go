package interop

import (
	"fmt"
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// serverCredentials bound and watch a gRPC server's connections: no other option sees one
// before it is served.
type serverCredentials struct {
	credentials.TransportCredentials
	*sockets
}

// sockets are the connections of one gRPC server.
type sockets struct {
	settings rpc.Settings
	count    atomic.Int64
	// open maps addresses, which are all that a stats handler is told, to a *socket.
	open sync.Map
}

type addresses struct{ local, remote net.Addr }

// find returns nil if the user has replaced the server's credentials.
func (s *sockets) find(at addresses) *socket {
	if !reflect.ValueOf(at).Comparable() {
		return nil
	}
	found, _ := s.open.Load(at)
	conn, _ := found.(*socket)
	return conn
}

func (s *sockets) credentials() serverCredentials {
	if s.settings.TLS == nil {
		return serverCredentials{insecure.NewCredentials(), s}
	}
	return serverCredentials{credentials.NewTLS(s.settings.TLS), s}
}

func (c serverCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if c.count.Add(1) > int64(c.settings.MaxConnections) {
		c.count.Add(-1)
		return nil, nil, fmt.Errorf("the server is at its rpc.MaxConnections of %d", c.settings.MaxConnections)
	}
	tcpinfo.WatchPeer(raw, c.settings.PeerTimeout)
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		c.count.Add(-1)
		return nil, nil, err
	}
	if c.settings.TLS == nil {
		info = nil // as on a server that has no credentials
	}
	s := &socket{Conn: conn, raw: raw, at: addresses{conn.LocalAddr(), conn.RemoteAddr()}}
	listed := reflect.ValueOf(s.at).Comparable()
	if listed {
		c.open.Store(s.at, s)
	}
	s.uncount = sync.OnceFunc(func() {
		c.count.Add(-1)
		if listed {
			c.open.CompareAndDelete(s.at, s)
		}
	})
	return s, info, nil
}

func (c serverCredentials) Clone() credentials.TransportCredentials {
	c.TransportCredentials = c.TransportCredentials.Clone()
	return c
}

// leastProgress is the smallest read or write that counts as progress. Pings do not.
const leastProgress = 512

// A socket is a connection after its handshake.
type socket struct {
	net.Conn
	raw net.Conn
	at  addresses
	// uncount takes it out of its server's sockets.
	uncount func()
	writes  atomic.Pointer[tcpinfo.Watch]
	// moved counts the reads and writes of leastProgress or more.
	moved atomic.Uint64
}

// watchWrites replaces the kernel's limit on unacknowledged data, which gRPC sets after the
// handshake. That limit would also end the connection of a client that is merely paused.
func (s *socket) watchWrites(timeout time.Duration) {
	tcp, ok := s.raw.(*net.TCPConn)
	if !ok {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed connection needs no watch
			s.writes.Store(tcpinfo.WatchWrites(int(fd), timeout, func(error) { s.abort() }))
		})
	}
	s.noteWrite() // gRPC has sent its settings
}

func (s *socket) noteWrite() {
	if w := s.writes.Load(); w != nil {
		w.Wrote()
	}
}

// forget comes before the socket is closed.
func (s *socket) forget() {
	s.uncount()
	if w := s.writes.Load(); w != nil {
		w.Stop()
	}
}

// abort closes the socket without TLS's last message, which would wait for the peer.
func (s *socket) abort() {
	s.forget()
	_ = s.raw.Close() // gRPC's next read fails
}

func (s *socket) LocalAddr() net.Addr  { return s.at.local }
func (s *socket) RemoteAddr() net.Addr { return s.at.remote }

func (s *socket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if n >= leastProgress {
		s.moved.Add(1)
	}
	return n, err
}

// Write forgets the socket on a failure: if its first one fails, gRPC closes only the raw one.
func (s *socket) Write(b []byte) (int, error) {
	s.noteWrite() // the write may block
	n, err := s.Conn.Write(b)
	s.noteWrite()
	if err != nil {
		s.forget()
	}
	if n >= leastProgress {
		s.moved.Add(1)
	}
	return n, err
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

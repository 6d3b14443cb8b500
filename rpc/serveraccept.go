package rpc

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// accept sets up the connections of l, until that fails.
func (s *Server) accept(l net.Listener) error {
	warn := func(err error) {
		s.logger().Warn("rpc: cannot accept connections for now; raise the limit on open files", "error", err)
	}
	for {
		socket, ctx, leave, err := s.handshakes.Accept(s.accepting, l, warn)
		if err != nil {
			return err
		}
		s.work.Go(func() {
			defer leave()
			s.setUp(ctx, socket)
		})
	}
}

func (s *Server) setUp(ctx context.Context, socket net.Conn) {
	cfg := s.cfg.Config
	s.mu.Lock()
	if s.accepting.Err() != nil {
		s.mu.Unlock()
		_ = socket.Close() // nothing was written to it
		return
	}
	s.setUps.Add(1)
	defer s.setUps.Done()
	if len(s.conns) >= s.cfg.maxConns {
		cfg = s.cfg.whenFull()
	}
	s.mu.Unlock()
	transport, err := auto.Accept(ctx, socket, cfg)
	if err != nil {
		s.logSetUp(socket.RemoteAddr(), err)
		return
	}
	if !s.adopt(newServerConn(s, transport)) {
		_ = transport.Close() // nothing has been served on it
	}
}

// logSetUp logs a failed set-up. Most are the client's affair, but one that falls back
// to TCP would hide a fault of the server's device from everyone.
func (s *Server) logSetUp(peer net.Addr, err error) {
	s.mu.Lock()
	warn := errors.Is(err, transports.ErrServerDevice) && time.Since(s.warnedOfDevice) > time.Minute
	if warn {
		s.warnedOfDevice = time.Now()
	}
	s.mu.Unlock()
	if warn {
		s.logger().Warn("rpc: clients fall back to TCP, or fail", "peer", peer, "error", err)
	} else {
		s.logger().Debug("rpc: a set-up failed", "peer", peer, "error", err)
	}
}

// adopt starts a connection, unless the server has stopped accepting or other handshakes
// have taken the last places meanwhile.
func (s *Server) adopt(c *serverConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting.Err() != nil || len(s.conns) >= s.cfg.maxConns {
		return false
	}
	s.work.Add(1)
	s.conns[c] = struct{}{}
	c.transport.Start(c) // under mu, so that a Close cannot come first
	return true
}

// forget is called when a connection has ended and its handlers have returned.
func (s *Server) forget(c *serverConn) {
	_ = c.transport.Close() // it waits for the device to be released, and so must Close
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.work.Done()
}

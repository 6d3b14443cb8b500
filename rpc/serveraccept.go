package rpc

import (
	"context"
	"errors"
	"log/slog"
	"net"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// accept sets up the connections of l, until that fails.
func (s *Server) accept(l net.Listener) error {
	warn := func(err error) {
		s.warnOfFiles.Do(func() {
			s.logger().Warn("rpc: cannot accept connections for now; raise the limit on open files", "error", err)
		})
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
	cfg.Relay = s.groups.Relays.Accept
	s.mu.Lock()
	if s.accepting.Err() != nil {
		s.mu.Unlock()
		_ = socket.Close() // nothing was written to it
		return
	}
	s.setUps.Add(1)
	defer s.setUps.Done()
	if len(s.conns) >= s.cfg.maxConns {
		cfg.Refusal = s.cfg.fullError()
	}
	s.mu.Unlock()
	link, info, err := auto.Accept(ctx, socket, cfg)
	if err == nil {
		err = s.adopt(link, info)
	}
	if err != nil && !errors.Is(err, auto.ErrRelayed) && !errors.Is(err, auto.ErrJoined) {
		s.logSetUp(socket.RemoteAddr(), err)
	}
}

// logSetUp logs a failed set-up. Most are the client's affair, but one that falls back
// to TCP would hide a fault of the server's device from everyone.
func (s *Server) logSetUp(peer net.Addr, err error) {
	level, text := slog.LevelDebug, "rpc: a set-up failed"
	if errors.Is(err, transports.ErrServerDevice) {
		s.warnOfDevice.Do(func() { level, text = slog.LevelWarn, "rpc: clients fall back to TCP, or fail" })
	}
	s.logger().Log(context.Background(), level, text, "peer", peer, "error", err)
}

// adopt serves a link, or else closes it.
func (s *Server) adopt(link transports.Link, info transports.Info) error {
	c, err := newServerConn(s, link, info)
	if err == nil {
		err = s.start(c)
	}
	if err != nil {
		_ = link.Close() // nothing has been served on it
	}
	return err
}

// start fails if the server has stopped accepting, or other handshakes have taken the last
// places meanwhile.
func (s *Server) start(c *serverConn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.accepting.Err() != nil:
		return ErrServerClosed
	case len(s.conns) >= s.cfg.maxConns:
		return s.cfg.fullError()
	}
	s.work.Add(1)
	s.conns[c] = struct{}{}
	c.core.Start() // under mu, so that a Close cannot come first
	return nil
}

// forget is called when a connection has ended and its handlers have returned.
func (s *Server) forget(c *serverConn) {
	_ = c.core.Close() // it waits for the device to be released, and so must Close
	if cause := c.core.Cause(); !errors.Is(cause, transports.ErrClosed) && !errors.Is(cause, transports.ErrPeerClosed) {
		s.logger().Debug("rpc: a connection failed", "peer", c.core.Info().Peer, "error", cause)
	}
	c.link.End()
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.work.Done()
}

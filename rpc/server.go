package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/verbatim-rpc/verbatim/internal/handshakes"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A Server serves calls over every transport, from one TCP port.
type Server struct {
	cfg serverConfig
	// routes is replaced whole by Register, so that calls read it without a lock.
	routes atomic.Pointer[map[string]*route]
	// aroundUnary and aroundStream are the interceptors as one, or nil.
	aroundUnary  UnaryInterceptor
	aroundStream StreamServerInterceptor

	handshakes *handshakes.Limiter
	groups     group.Server

	// accepting is cancelled when the server starts to shut down, and stopped is
	// closed when it has.
	accepting     context.Context
	stopAccepting context.CancelFunc
	stopped       chan struct{}
	stopOnce      sync.Once
	// work counts listeners, set-ups, and connections with a handler running. It
	// is added to under mu, or by something that it counts.
	work sync.WaitGroup
	// setUps counts what Close waits for besides conns. It is added to under mu.
	setUps sync.WaitGroup

	mu        sync.Mutex
	listeners map[*net.Listener]struct{}
	conns     map[*serverConn]struct{}
	wrapper   Wrapper

	// These keep clients from filling the log.
	warnOfDevice, warnOfFiles rate.Sometimes
}

// NewServer returns a server with no services. A mistake in the options is reported by
// Serve, or earlier by [Server.Check].
func NewServer(opts ...ServerOption) *Server {
	s := &Server{
		cfg: serverConfig{
			maxConns: defaultMaxConns, maxHandshakes: defaultMaxHandshakes, maxCalls: defaultMaxCalls, config: config{maxMemory: defaultMaxMemory()},
		},
		warnOfDevice: rate.Sometimes{Interval: time.Minute}, warnOfFiles: rate.Sometimes{Interval: time.Minute},
		stopped:   make(chan struct{}),
		listeners: make(map[*net.Listener]struct{}), conns: make(map[*serverConn]struct{}),
	}
	for _, opt := range opts {
		opt.applyServer(&s.cfg)
	}
	s.cfg.Pollers = cmp.Or(s.cfg.Pollers, defaultPollers())
	s.cfg.settle()
	s.cfg.account.OnEvict = func(info transports.Info, reason error) {
		s.logger().Warn("rpc: a stalled connection was closed", "peer", info.Peer, "error", reason)
	}
	s.handshakes = handshakes.New(max(s.cfg.maxHandshakes, 1), handshakeGrace) // Serve refuses less
	s.aroundUnary, s.aroundStream = joinUnary(s.cfg.unary), joinServerStream(s.cfg.streams)
	s.accepting, s.stopAccepting = context.WithCancel(context.Background())
	s.routes.Store(&map[string]*route{})
	s.Register(claimService())
	return s
}

// ListenAndServe calls Serve on a TCP address, such as ":7000".
func (s *Server) ListenAndServe(address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return s.Serve(l)
}

// Serve accepts connections from l, which it closes. After Shutdown or Close it
// returns nil, once the server has stopped.
func (s *Server) Serve(l net.Listener) error {
	err := s.begin(&l)
	if err != nil {
		_ = l.Close()
		return err
	}
	err = s.accept(l)
	s.mu.Lock()
	s.closeListener(&l)
	s.mu.Unlock()
	s.work.Done()
	if s.accepting.Err() == nil {
		return err
	}
	<-s.stopped
	return nil
}

// Check finds the mistakes in the options, as Serve does.
func (s *Server) Check() error {
	if err := s.cfg.checkLimits(); err != nil {
		return err
	}
	if err := s.cfg.Check(); err != nil {
		return fmt.Errorf("rpc: %w", err)
	}
	if t := s.cfg.TLS; t != nil && len(t.Certificates) == 0 && t.GetCertificate == nil && t.GetConfigForClient == nil {
		return errors.New("rpc: the server's TLS configuration has no certificate; set Certificates, GetCertificate or GetConfigForClient")
	}
	return nil
}

func (s *Server) begin(l *net.Listener) error {
	if err := s.Check(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting.Err() != nil {
		return ErrServerClosed
	}
	s.listeners[l] = struct{}{}
	s.work.Add(1)
	return nil
}

// closeListener closes l, under mu, unless that has been done.
func (s *Server) closeListener(l *net.Listener) {
	if _, open := s.listeners[l]; open {
		delete(s.listeners, l)
		_ = (*l).Close() // nothing was written to it
	}
}

// Shutdown stops the server gracefully. It closes the listeners, has clients start no
// more calls, and waits until those in progress have been answered. If ctx ends first,
// it calls Close and returns the context's error.
//
// A client confirms that its replies have arrived by closing its connection. One that
// has no call running and sends nothing for 5 s is not waited for. Handlers are not told
// of a shutdown, so a stream that never ends holds it up until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	for _, c := range s.refuse() {
		c.core.Drain(drainLinger)
	}
	go func() {
		s.work.Wait()
		s.stop()
	}()
	select {
	case <-s.stopped:
		return nil
	case <-ctx.Done():
		_ = s.Close() // the reason for it matters more
		return ctx.Err()
	}
}

// Close stops the server at once and frees its ports. Clients' calls fail with
// Unavailable, and the contexts of their handlers are cancelled; it does not wait
// for those to return.
func (s *Server) Close() error {
	var errs []error
	for _, c := range s.refuse() {
		errs = append(errs, c.core.Close())
	}
	s.setUps.Wait()
	s.stop()
	return errors.Join(errs...)
}

// refuse ends the accepting of connections, and returns those that there are.
func (s *Server) refuse() []*serverConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopAccepting()
	for l := range s.listeners {
		s.closeListener(l)
	}
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Server) stop() { s.stopOnce.Do(func() { close(s.stopped) }) }

func (s *Server) logger() *slog.Logger { return cmp.Or(s.cfg.logger, slog.Default()) }

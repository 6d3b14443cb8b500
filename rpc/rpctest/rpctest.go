// Package rpctest runs a real server for a test, on a network that can be made bad.
//
//	srv := rpctest.NewServer(t)
//	kv.RegisterStoreServer(srv, &store{})
//	client := kv.NewStoreClient(srv.Dial("ud", rpc.Recovery("irn")))
//	srv.SetFaults(rpctest.Faults{Loss: 0.05, Reorder: 0.05})
//
// Faults are drawn from a seed, which a failed test prints. Setting VERBATIM_SEED
// to it draws the same sequence again. The sockets and the clock are real, so
// which packet meets which draw also depends on timing.
package rpctest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	seedVariable = "VERBATIM_SEED"
	dialTimeout  = 30 * time.Second
)

// TB is the part of [testing.TB] that this package uses.
type TB interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// A Server is an [rpc.Server] that listens on loopback and uses the soft device.
type Server struct {
	*rpc.Server
	t        TB
	address  string
	seed     uint64
	injector *netem.Injector
	gate     gate
	stop     func()
}

// NewServer starts a server on an ephemeral port, with no services and no faults.
// It is closed when the test ends.
func NewServer(t TB, opts ...rpc.ServerOption) *Server {
	t.Helper()
	s := newServer(t, seedFor(t))
	s.start(listen(t, "127.0.0.1:0"), opts, func(*rpc.Server) {})
	return s
}

func newServer(t TB, seed uint64) *Server {
	s := &Server{t: t, seed: seed, injector: netem.New(netem.Faults{Seed: seed}), stop: func() {}}
	t.Cleanup(func() {
		t.Helper()
		s.stop()
		if t.Failed() {
			t.Logf("rpctest: packets at %s: %+v", s.address, s.Counts())
		}
	})
	return s
}

func listen(t TB, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatalf("rpctest: %v", err)
	}
	return listener
}

// start serves on listener, once setUp has had the server.
func (s *Server) start(listener net.Listener, opts []rpc.ServerOption, setUp func(*rpc.Server)) {
	t := s.t
	t.Helper()
	devices := &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return gatedWire{s.injector.Wrap(w), &s.gate} }}
	opts = append([]rpc.ServerOption{rpc.Device(softroce.Name)}, opts...)
	server := rpc.NewServer(append(opts, rpc.Transports(devices.Transports()...))...)
	setUp(server)

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	s.Server, s.address = server, listener.Addr().String()
	s.stop = sync.OnceFunc(func() {
		s.gate.open()
		closeErr, serveErr := server.Close(), <-served
		if errors.Is(serveErr, rpc.ErrServerClosed) {
			serveErr = nil // the test ended before Serve began
		}
		if err := errors.Join(closeErr, serveErr); err != nil {
			t.Errorf("rpctest: %v", err)
		}
	})
}

// seedFor picks the seed of a test's faults, and prints it if the test fails.
func seedFor(t TB) uint64 {
	t.Helper()
	seed, err := chooseSeed()
	if err != nil {
		t.Fatalf("rpctest: %v", err)
	}
	t.Cleanup(func() {
		t.Helper()
		if t.Failed() {
			t.Logf("rpctest: repeat these faults with %s=%d", seedVariable, seed)
		}
	})
	return seed
}

func chooseSeed() (uint64, error) {
	text := os.Getenv(seedVariable)
	if text == "" {
		return rand.Uint64(), nil
	}
	seed, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number, not %q", seedVariable, text)
	}
	return seed, nil
}

// Addr returns the server's address as host:port.
func (s *Server) Addr() string { return s.address }

// Seed returns the seed of the faults, for a test to draw its own data from.
func (s *Server) Seed() uint64 { return s.seed }

// Target returns the server's target for a transport, such as "rc", "ud" or "tcp".
func (s *Server) Target(transport string) string {
	target := transport + "://" + s.address
	if transport == "rc" || transport == "ud" {
		target += "?device=" + softroce.Name
	}
	return target
}

// Dial connects over a transport, or fails the test, and so belongs on the test's
// goroutine. [rpc.Controller] and [rpc.Recovery] choose the rest. The connection
// is closed when the test ends.
func (s *Server) Dial(transport string, opts ...rpc.DialOption) *rpc.Conn {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	conn, err := rpc.Dial(ctx, s.Target(transport), opts...)
	if err != nil {
		s.t.Fatalf("rpctest: %v", err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

package conntest

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// A Server accepts connections on a loopback port until its test ends.
type Server struct {
	Address string

	t        testing.TB
	accepted chan *End
}

// Listen starts a server.
func Listen(t testing.TB, cfg auto.Config) *Server { return ListenOn(t, "127.0.0.1", cfg, nil) }

// ListenOn starts a server on an address of this machine. If wrap is not nil,
// it is applied to each accepted socket.
func ListenOn(t testing.TB, host string, cfg auto.Config, wrap func(net.Conn) net.Conn) *Server {
	t.Helper()
	listener := freshListener(t, host)
	s := &Server{Address: listener.Addr().String(), t: t, accepted: make(chan *End)}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			if wrap != nil {
				socket = wrap(socket)
			}
			running.Go(func() { s.serve(t.Context(), socket, cfg) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return s
}

var usedAddresses sync.Map

// freshListener never repeats an address, since auto remembers dead paths by it.
func freshListener(t testing.TB, host string) net.Listener {
	t.Helper()
	for {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
		if err != nil {
			t.Fatal(err)
		}
		if _, used := usedAddresses.LoadOrStore(listener.Addr().String(), true); !used {
			return listener
		}
		_ = listener.Close()
	}
}

func (s *Server) serve(ctx context.Context, socket net.Conn, cfg auto.Config) {
	link, info, err := auto.Accept(ctx, socket, cfg)
	if err != nil {
		return // the dialling end is told why
	}
	select {
	case s.accepted <- newEnd(s.t, link, info):
	case <-ctx.Done():
		_ = link.Close()
	}
}

// Dial connects to the server, and returns both ends before their Start. They are
// the caller's to close. The target's address is filled in if it is empty.
func (s *Server) Dial(target auto.Target) (dialled, accepted *End, err error) {
	if target.Address == "" {
		target.Address = s.Address
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), testutil.Patience)
	defer cancel()
	link, info, err := auto.Dial(ctx, target)
	if err != nil {
		return nil, nil, err
	}
	select {
	case accepted = <-s.accepted:
		return newEnd(s.t, link, info), accepted, nil
	case <-ctx.Done():
		return nil, nil, errors.Join(errors.New("Dial succeeded and Accept did not"), link.Close())
	}
}

// Connect is Dial for a test that needs the connection to work.
func (s *Server) Connect(target auto.Target) (client, server *End) {
	s.t.Helper()
	dialled, accepted, err := s.Dial(target)
	if err != nil {
		s.t.Fatal(err)
	}
	return dialled.Start(), accepted.Start()
}

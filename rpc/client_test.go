package rpc_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// A site is a port at which servers come and go. It stays bound between them, so
// that no other process takes it, and then hangs up on whoever connects.
type site struct {
	net.Listener
	t       *testing.T
	service notes
	// ran counts the calls of all its servers, and visits the connections.
	ran, visits atomic.Int64
	current     atomic.Pointer[siteListener]
	server      *rpc.Server
}

// A siteListener is one server's listener at a site.
type siteListener struct {
	net.Listener
	sockets chan net.Conn
	ctx     context.Context
	end     context.CancelFunc
}

func (l *siteListener) Close() error { l.end(); return nil }

func (l *siteListener) Accept() (net.Conn, error) {
	select {
	case socket := <-l.sockets:
		return socket, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func newSite(t *testing.T) *site {
	s := &site{Listener: must(net.Listen("tcp", "127.0.0.1:0")), t: t}
	s.service = everyKind(func(context.Context) error { s.ran.Add(1); return nil })
	t.Cleanup(func() { _ = s.Close() })
	go func() {
		for socket, err := s.Accept(); err == nil; socket, err = s.Accept() {
			s.visits.Add(1)
			if l := s.current.Load(); l != nil {
				select {
				case l.sockets <- socket:
					continue
				case <-l.ctx.Done():
				}
			}
			_ = socket.Close()
		}
	}()
	return s
}

func (s *site) start(opts ...rpc.ServerOption) *site {
	l, srv := &siteListener{Listener: s, sockets: make(chan net.Conn)}, rpc.NewServer(opts...)
	l.ctx, l.end = context.WithCancel(context.Background())
	testsvc.RegisterNotesServer(srv, s.service)
	s.server = srv
	s.current.Store(l)
	served := start(func() error { return srv.Serve(l) })
	s.t.Cleanup(func() { _, _ = srv.Close(), <-served })
	return s
}

func clientOf(t *testing.T, transport string, sites []*site) client {
	var addresses []string
	for _, s := range sites {
		addresses = append(addresses, s.Addr().String())
	}
	target := transport + "://" + strings.Join(addresses, ",")
	if slices.Contains(rdmaTransports, transport) {
		target += "?device=soft"
	}
	return clientAt(t, target)
}

func clientAt(t *testing.T, target string, opts ...rpc.DialOption) client {
	c := must(rpc.NewClient(target, opts...))
	t.Cleanup(func() { check(t, c.Close()) })
	return newClient(c)
}

// reach calls until each site has run one more call.
func reach(t *testing.T, c client, sites ...*site) {
	t.Helper()
	ctx := bounded(t)
	for _, s := range sites {
		before := s.ran.Load()
		eventually(t, "a call reaches "+s.Addr().String(), func() bool {
			_, _ = c.Unary(ctx, nil, rpc.WaitForReady())
			return s.ran.Load() > before
		})
	}
}

func wantNotExecuted(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	wantCode(t, err, code, text)
	if !rpc.NotExecuted(err) {
		t.Errorf("NotExecuted is false of %v", err)
	}
}

func TestRollingRestartFailsNoCall(t *testing.T) {
	atOnce(t, allTransports, func(t *testing.T, transport string) {
		sites := []*site{newSite(t).start(), newSite(t).start(), newSite(t).start()}
		c, ctx := clientOf(t, transport, sites), bounded(t)
		var stop atomic.Bool
		var answered atomic.Int64
		var load sync.WaitGroup
		for name, call := range kinds {
			for range 2 {
				load.Go(func() {
					for ; !stop.Load(); answered.Add(1) {
						if err := call(ctx, c, &note{Data: make([]byte, 4*kib)}); err != nil {
							t.Errorf("%s: %v", name, err)
							return
						}
					}
				})
			}
		}
		// The first round does not wait for the client to come back to a server.
		for round := range 2 {
			for _, s := range sites {
				for before := s.ran.Load(); (round == 1 || s == sites[0]) && s.ran.Load() < before+20 && !t.Failed() && ctx.Err() == nil; {
					time.Sleep(time.Millisecond)
				}
				if err := s.server.Shutdown(ctx); err != nil {
					t.Error(err)
				}
				s.start()
			}
		}
		stop.Store(true)
		load.Wait()
		if ran := sites[0].ran.Load() + sites[1].ran.Load() + sites[2].ran.Load(); ran != answered.Load() {
			t.Errorf("%d handlers ran for %d calls", ran, answered.Load())
		}
	})
}

func TestClientIsLazyAndSpreadsCalls(t *testing.T) {
	sites := []*site{newSite(t).start(), newSite(t).start(), newSite(t).start()}
	// If this client dialled, a server would count a second connection below.
	synctest.Test(t, func(t *testing.T) {
		clientOf(t, "tcp", sites)
		time.Sleep(time.Hour)
	})
	c := clientOf(t, "tcp", sites)
	reach(t, c, sites...)
	for _, s := range sites {
		s.ran.Store(0)
	}
	for range 30 {
		must(c.Unary(bounded(t), nil))
	}
	for i, s := range sites {
		if s.ran.Load() != 10 || s.visits.Load() != 1 {
			t.Errorf("server %d had %d of 30 calls, on %d connections", i, s.ran.Load(), s.visits.Load())
		}
	}
}

func TestClientBacksOffUntilTheServerComes(t *testing.T) {
	t.Parallel()
	s, began := newSite(t), time.Now()
	c := clientOf(t, "tcp", []*site{s})
	for ctx := bounded(t); time.Since(began) < 200*time.Millisecond; time.Sleep(time.Millisecond) {
		for _, call := range kinds {
			wantNotExecuted(t, call(ctx, c, nil), codes.Unavailable, s.Addr().String())
		}
	}
	if visits, most := s.visits.Load(), 1+int64(time.Since(began)/(40*time.Millisecond)); visits > most {
		t.Errorf("%d attempts, and backoff allows %d", visits, most)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	_, err := c.Unary(ctx, nil, rpc.WaitForReady())
	wantNotExecuted(t, err, codes.DeadlineExceeded, s.Addr().String())

	waiting := start(func() error { return kinds["unary"](bounded(t), c, nil, rpc.WaitForReady()) })
	s.start()
	check(t, await(t, waiting))
}

func TestClientNeverRepeatsACallThatMayHaveRun(t *testing.T) {
	sites := []*site{newSite(t), newSite(t)}
	var crashes atomic.Int64
	for _, s := range sites {
		s.service.unary = func(_ context.Context, req view) (*note, error) {
			s.ran.Add(1)
			if req.Text() == "crash" {
				crashes.Add(1)
				return nil, s.server.Close()
			}
			return nil, nil
		}
		s.start()
	}
	c := clientOf(t, "tcp", sites)
	reach(t, c, sites...)
	_, err := c.Unary(bounded(t), &note{Text: "crash"})
	if status.Code(err) != codes.Unavailable || rpc.NotExecuted(err) || crashes.Load() != 1 {
		t.Errorf("it ran %d times and gave %v; NotExecuted is %v", crashes.Load(), err, rpc.NotExecuted(err))
	}
	for range 4 {
		must(c.Unary(bounded(t), nil))
	}
}

func TestClientPassesOverABusyServer(t *testing.T) {
	sites, held := []*site{newSite(t), newSite(t)}, make(chan struct{})
	for _, s := range sites {
		s.service.chat = func(ctx context.Context, _ receiver, _ sender) error { held <- struct{}{}; <-ctx.Done(); return nil }
	}
	c := clientOf(t, "tcp", []*site{sites[0].start(rpc.MaxConcurrentCalls(1)), sites[1].start()})
	reach(t, c, sites...)
	for refused := false; !refused; {
		chat := must(c.Chat(bounded(t)))
		select {
		case <-held:
		case err := <-start(func() error { return forEach(chat.Recv, discard) }):
			wantNotExecuted(t, err, codes.ResourceExhausted, "MaxConcurrentCalls")
			refused = true
		}
	}
	for range 6 {
		must(c.Unary(bounded(t), nil))
	}
}

func TestClientFollowsItsName(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	var moved atomic.Bool
	_, port, _ := net.SplitHostPort(s.Addr().String())
	// The name first leads to another server, at the same port.
	old, err := net.Listen("tcp", net.JoinHostPort("127.0.0.2", port))
	if err != nil {
		t.Skipf("no second loopback address: %v", err)
	}
	oldServer := rpc.NewServer()
	testsvc.RegisterNotesServer(oldServer, notes{})
	served := start(func() error { return oldServer.Serve(old) })
	c := clientAt(t, "tcp://notes.test:"+port, rpc.Resolver(func(_ context.Context, host string) ([]string, error) {
		if host != "notes.test" {
			return nil, errors.New("no such host")
		} else if moved.Load() {
			return []string{"127.0.0.1"}, nil
		}
		return []string{"127.0.0.2"}, nil
	}))
	roundTrip(t, c, 1, 1)
	moved.Store(true)
	check(t, errors.Join(oldServer.Shutdown(bounded(t)), await(t, served)))
	must(c.Unary(bounded(t), nil, rpc.WaitForReady()))
	if s.ran.Load() != 1 {
		t.Error("the call did not reach the new address")
	}
}

func TestClientChecksCertificatesAgainstTheName(t *testing.T) {
	authority := certs.New()
	trusting, _ := authority.Mutual()
	trusting.ServerName = ""
	srv := serve(t, notes{}, rpc.TLS(&tls.Config{Certificates: []tls.Certificate{authority.Issue("notes.test")}}))
	_, port, _ := net.SplitHostPort(srv.Addr())
	loopback := rpc.Resolver(func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil })
	roundTrip(t, clientAt(t, "rc://notes.test:"+port+"?device=soft", rpc.TLS(trusting), loopback), 1, kib)
	_, err := clientAt(t, "tcp://other.test:"+port, rpc.TLS(trusting), loopback).Unary(bounded(t), nil)
	wantNotExecuted(t, err, codes.Unavailable, "not other.test")
}

func TestClientErrors(t *testing.T) {
	for _, target := range []string{"", "a:1,", "a:1,b", "a:70000", "a:7000/path", "warp://a:1,b:2", "a:1,b:2?cc=none&colour=red"} {
		_, err := rpc.NewClient(target)
		wantCode(t, err, codes.InvalidArgument, "target")
	}
	errNoHost := errors.New("no such host")
	c := must(rpc.NewClient("notes.test:1", rpc.Resolver(func(context.Context, string) ([]string, error) { return nil, errNoHost })))
	_, err := newClient(c).Unary(bounded(t), nil)
	wantNotExecuted(t, err, codes.Unavailable, "no such host")
	if !errors.Is(err, errNoHost) {
		t.Error("the cause is lost")
	}
	waiting := start(func() error { return kinds["unary"](bounded(t), newClient(c), nil, rpc.WaitForReady()) })
	check(t, errors.Join(c.Close(), c.Close()))
	wantNotExecuted(t, await(t, waiting), codes.Canceled, "closed")
}

func TestClosingAClientCancelsItsCalls(t *testing.T) {
	c := must(rpc.NewClient(serve(t, notes{}).Target("rc")))
	chat := must(newClient(c).Chat(bounded(t)))
	check(t, c.Close())
	wantCode(t, forEach(chat.Recv, discard), codes.Canceled, "closed")
}

func TestNotExecuted(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	bare := serve(t, notes{}, rpc.MaxMessageSize(kib))
	downstream := dial(bare, "tcp")
	// A handler that passes on such an error has run.
	relay := dial(serve(t, everyKind(func(context.Context) error { return kinds["unary"](ended, downstream, nil) })), "tcp")
	for name, call := range kinds {
		wantNotExecuted(t, call(ended, downstream, nil), codes.Canceled, "")
		if err := call(bounded(t), relay, nil); status.Code(err) != codes.Canceled || rpc.NotExecuted(err) {
			t.Errorf("%s gave %v; NotExecuted is %v", name, err, rpc.NotExecuted(err))
		}
	}
	wantNotExecuted(t, kinds["unary"](bounded(t), downstream, &note{Data: make([]byte, 2*kib)}), codes.ResourceExhausted, "")
	_, err := rpc.Call[view](bounded(t), bare.Dial("tcp"), &rpc.Method{Name: "/no/Such"}, nil)
	wantNotExecuted(t, err, codes.Unimplemented, "")
	if rpc.NotExecuted(nil) {
		t.Error("NotExecuted is true of nil")
	}
}

package rpc_test

import (
	"context"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A detour calls visit on its link's poller, as that delivers the first chunk. Unlike a
// handler, it cannot have the poller replaced.
type detour struct {
	transports.Endpoint
	visit func()
}

func detouring(t transports.Transport, visit func()) transports.Transport {
	return wrapper{t, func(e transports.Endpoint) transports.Endpoint { return detour{e, sync.OnceFunc(visit)} }}
}

func (d detour) Landed(n int) error {
	d.visit()
	return d.Endpoint.Landed(n)
}

// serveNotes serves until the test ends, and returns the address.
func serveNotes(t *testing.T, service notes, opts ...rpc.ServerOption) string {
	l, server := must(net.Listen("tcp", "127.0.0.1:0")), rpc.NewServer(opts...)
	testsvc.RegisterNotesServer(server, service)
	served := start(func() error { return server.Serve(l) })
	t.Cleanup(func() {
		check(t, server.Shutdown(context.Background())) // unlike Close, it waits for set-ups
		check(t, await(t, served))
	})
	return l.Addr().String()
}

// dialMany makes connections that last until the test ends.
func dialMany(t *testing.T, n int, target string, opts ...rpc.DialOption) (clients []client) {
	for range n {
		conn := must(rpc.Dial(bounded(t), target, opts...))
		t.Cleanup(func() { _ = conn.Close() })
		clients = append(clients, newClient(conn))
	}
	return clients
}

// It measures the whole process, and so must not be parallel.
func TestPollersRunAtOnceAndLeaveNothing(t *testing.T) {
	const pollers = 3
	meet := func(t *testing.T, transport transports.Transport, query string, opts ...rpc.DialOption) {
		ctx := bounded(t)
		var arrived atomic.Int32
		all := make(chan struct{})
		address := serveNotes(t, notes{}, rpc.Pollers(pollers), rpc.Transports(detouring(transport, func() {
			if arrived.Add(1) == pollers {
				close(all)
			}
			select {
			case <-all:
			case <-ctx.Done():
				t.Error("a poller waited for the others in vain")
			}
		})))
		clients := dialMany(t, pollers, transport.Name()+"://"+address+query, append(opts, rpc.Pollers(2))...)
		concurrently(pollers, func(i int) { roundTrip(t, clients[i], uint64(i), 100*kib) })
	}
	t.Run("first use", func(t *testing.T) { roundTrip(t, dial(serve(t, notes{}), "rc"), 1, 1) })
	goroutines, files, held := goleak.IgnoreCurrent(), openFiles(), mem.Held()
	t.Run("tcp", func(t *testing.T) { meet(t, tcp.Transport{}, "") })
	for _, name := range rdmaTransports {
		t.Run(name+" on soft", func(t *testing.T) { meet(t, new(auto.Devices).Transport(name), "?device=soft") })
	}
	eventually(t, "every goroutine has ended", func() bool { return goleak.Find(goroutines) == nil })
	eventually(t, "every descriptor is closed", func() bool { return openFiles() <= files })
	eventually(t, "every buffer is released", func() bool { return mem.Held() <= held })
}

// freeUDPPort returns one below those that the kernel picks, which another socket could get meanwhile.
func freeUDPPort(t *testing.T) int {
	for range 100 {
		port := 5000 + rand.IntN(5000)
		if socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil {
			check(t, socket.Close())
			return port
		}
	}
	t.Fatal("no UDP port is free")
	return 0
}

// It changes GOMAXPROCS, and so must not be parallel.
func TestNumberOfSoftPollers(t *testing.T) {
	for name, c := range map[string]struct {
		cores, connections int
		option             rpc.ServerOption
		want               int32
	}{
		"one core":        {1, 2, rpc.Pollers(0), 1},
		"two cores":       {2, 2, rpc.Pollers(0), 1},
		"six cores":       {6, 5, rpc.Pollers(0), 3},
		"few connections": {6, 2, rpc.Pollers(0), 2},
		"a choice":        {6, 3, rpc.Pollers(1), 1},
		"a fixed port":    {6, 3, rpc.UDPPort(freeUDPPort(t)), 1},
	} {
		t.Run(name, func(t *testing.T) {
			var sockets atomic.Int32
			devices := &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire {
				sockets.Add(1)
				return w
			}}
			cores := runtime.GOMAXPROCS(c.cores)
			address := serveNotes(t, notes{}, c.option, rpc.Transports(devices.Transports()...))
			runtime.GOMAXPROCS(cores)
			for _, client := range dialMany(t, c.connections, "ud://"+address+"?device=soft") {
				roundTrip(t, client, 1, 64)
			}
			if got := sockets.Load(); got != c.want {
				t.Errorf("the server has %d pollers, want %d", got, c.want)
			}
		})
	}
}

func TestFaultsReachEveryPoller(t *testing.T) {
	srv := serve(t, notes{}, rpc.Pollers(2))
	clients := []client{dial(srv, "rc"), dial(srv, "rc")}
	srv.SetFaults(rpctest.Faults{Duplicate: 1})
	for i, c := range clients {
		before := srv.Counts().Duplicated
		roundTrip(t, c, 1, 100*kib)
		if srv.Counts().Duplicated-before < 100*kib/4096 {
			t.Errorf("connection %d was spared", i)
		}
	}
}

func TestPollersMustBeFew(t *testing.T) {
	for _, n := range []int{-1, 1 << 20} {
		_, err := rpc.Dial(bounded(t), "127.0.0.1:1", rpc.Pollers(n))
		wantCode(t, err, codes.InvalidArgument, "pollers must be from 1 to 1024")
	}
}

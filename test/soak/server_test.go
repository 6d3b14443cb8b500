//go:build linux

package soak

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A frontend is one of the rpc.Servers in a server's process.
type frontend int

const (
	plain frontend = iota
	borrowing
	sealed
	frontends
)

func (d frontend) event() event {
	return [...]event{"calls with default requests", "calls with borrowed requests", "calls with TLS"}[d]
}

var loopback = netip.MustParsePrefix("127.0.0.0/8")

// damagedDevices returns soft devices, and a function that sets the faults of their packets in both directions.
func (w *world) damagedDevices() (*auto.Devices, func(netem.Faults)) {
	injector := netem.New(netem.Faults{Seed: w.Seed + w.Life})
	var counted uint64
	return &auto.Devices{Wire: injector.Wrap}, func(faults netem.Faults) {
		injector.Set(faults)
		lost := injector.Counts().Lost
		w.board.counter("packets lost").Add(int64(lost - counted))
		counted = lost
	}
}

// serve starts a server's process.
func (w *world) serve(index int) (obey func(command)) {
	devices, damageTo := w.damagedDevices()
	var all []*rpc.Server
	for d, address := range w.Servers[index] {
		opts := []rpc.ServerOption{rpc.Device(softroce.Name), rpc.Transports(devices.Transports()...), rpc.RelayTo(loopback)}
		if frontend(d) == sealed {
			opts = append(opts, rpc.TLS(w.tls))
		}
		if frontend(d) == borrowing || frontend(d) == sealed && index%2 == 1 {
			opts = append(opts, rpc.BorrowRequests())
		}
		srv := rpc.NewServer(opts...)
		testsvc.RegisterNotesServer(srv, handlers{world: w, server: index})
		testsvc.RegisterBlocksServer(srv, handlers{world: w, server: index})
		ready := make(chan struct{})
		listener := watchedListener{must(net.Listen("tcp", address)), sync.OnceFunc(func() { close(ready) })}
		go func() { check(srv.Serve(listener)) }()
		<-ready // or its goroutines could be missing from the first measurement
		all = append(all, srv)
	}
	return func(c command) {
		switch c.Verb {
		case damage:
			damageTo(c.Faults)
		case shutDown:
			defer w.demand("Shutdown")()
			var draining sync.WaitGroup
			for _, srv := range all {
				draining.Go(func() { check(srv.Shutdown(context.Background())) })
			}
			draining.Wait()
		}
	}
}

// A watchedListener says when it is being served.
type watchedListener struct {
	net.Listener
	accepting func()
}

func (l watchedListener) Accept() (net.Conn, error) {
	l.accepting()
	return l.Listener.Accept()
}

// relay starts a switch's process.
func (w *world) relay(index int) (obey func(command)) {
	must(mcast.ListenSwitch(w.Switches[index], mcast.SwitchConfig{}))
	return func(command) {}
}

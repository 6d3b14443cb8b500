// Package transporttest is the conformance suite that every [transports.Link]
// passes. A transport in another module runs it like this:
//
//	func TestLink(t *testing.T) {
//		transporttest.Run(t, transporttest.Config{Transport: quic.Transport{}})
//	}
//
// The suite judges by order and never by speed, so it holds on a slow or a lossy
// path. It looks for leaks in the whole process: run nothing in parallel with it.
package transporttest

import (
	"cmp"
	"crypto/tls"
	"net"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
)

// Config says what to test.
type Config struct {
	// Transport dials, and also accepts unless Peer is set.
	Transport, Peer transports.Transport
	// Options are those of the dialling end, and PeerOptions of the accepting one.
	Options, PeerOptions transports.Options
	// Sealed has every set-up run under mutual TLS, and not only that of one test.
	Sealed bool
	// Host is the address of this machine to listen on; 127.0.0.1 by default.
	Host string
	// Wrap, if set, stands between the accepting end and its socket.
	Wrap func(net.Conn) net.Conn
	// Largest is the most that a test sends at once: 64 MiB by default, and at least
	// 4 MiB, which is also what -short and -race make of it.
	Largest int
	// Solitary says that there is room for only one connection at a time.
	Solitary bool
	// AwaitsLandings says that a chunk crosses only once the peer has its landing, as on a NIC.
	AwaitsLandings bool
}

const (
	kib = 1 << 10
	mib = 1 << 20
)

// Run tests a transport.
func Run(t *testing.T, cfg Config) {
	if cfg.Peer == nil {
		cfg.Peer = cfg.Transport
	}
	cfg.Host, cfg.Largest = cmp.Or(cfg.Host, "127.0.0.1"), max(cmp.Or(cfg.Largest, 64*mib), 4*mib)
	if testing.Short() || heap.Poisons {
		cfg.Largest = 4 * mib
	}
	clientTLS, serverTLS := certs.New().Mutual()
	clientTLS.ServerName = "localhost"
	for _, c := range []struct {
		name string
		run  func(*rig)
	}{
		{"Info", info},
		{"SetUp", setUp},
		{"Sizes", sizes},
		{"Pieces", pieces},
		{"EmptyChunks", emptyChunks},
		{"Order", order},
		{"BeforeStart", beforeStart},
		{"ChunksAhead", chunksAhead},
		{"RecordsAhead", recordsAhead},
		{"PausedReader", pausedReader},
		{"Closing", closing},
		{"CloseBeforeStart", closeBeforeStart},
		{"StartAfterThePeerCloses", startAfterThePeerCloses},
		{"Refusal", refusal},
		{"Detach", detach},
		{"Divert", divert},
		{"Alloc", alloc},
		{"Wait", wait},
		{"BlockingJobs", blockingJobs},
	} {
		t.Run(c.name, func(t *testing.T) {
			conntest.CheckLeaks(t)
			c.run(&rig{T: t, Config: cfg, clientTLS: clientTLS, serverTLS: serverTLS})
		})
	}
}

// A rig is one test. It may change the options until it first connects.
type rig struct {
	*testing.T
	Config
	clientTLS, serverTLS *tls.Config

	server   *conntest.Server
	lastPair *pair
}

// dial returns the ends of a new connection, which are yet to be started.
func (r *rig) dial() (dialled, accepted *conntest.End) {
	r.Helper()
	var clientTLS, serverTLS *tls.Config
	if r.Sealed {
		clientTLS, serverTLS = r.clientTLS, r.serverTLS
	}
	if r.server == nil {
		cfg := auto.Config{Options: r.PeerOptions, Transports: []transports.Transport{r.Peer}, TLS: serverTLS}
		r.server = conntest.ListenOn(r, r.Host, cfg, r.Wrap)
	}
	dialled, accepted, err := r.server.Dial(auto.Target{
		Transport: r.Transport.Name(),
		Config:    auto.Config{Options: r.Options, Transports: []transports.Transport{r.Transport}, TLS: clientTLS},
	})
	if err != nil {
		r.Fatal(err)
	}
	return dialled, accepted
}

// A pair is the two ends of a connection.
type pair struct {
	*rig
	client, server *conntest.End
}

func (r *rig) connect() pair {
	r.Helper()
	if r.Solitary && r.lastPair != nil {
		r.lastPair.client.Close()
		r.lastPair.server.Close()
	}
	dialled, accepted := r.dial()
	r.lastPair = &pair{r, dialled.Start(), accepted.Start()}
	return *r.lastPair
}

// neighbour returns a second connection beside p, or p if there is no room.
func (p pair) neighbour() pair {
	p.Helper()
	if p.Solitary {
		return p
	}
	return p.connect()
}

// call shows that the connection works, and lets earlier traffic get ahead.
func (p pair) call(size int) {
	p.Helper()
	conntest.Call(p.client, p.server, size)
}

func (p pair) bothWays(f func(from, to *conntest.End)) {
	f(p.client, p.server)
	f(p.server, p.client)
}

// settle checks that each chunk was reported as sent, and that nothing more comes.
func (p pair) settle() {
	p.Helper()
	p.call(8)
	p.bothWays(func(from, to *conntest.End) {
		testutil.Eventually(p, "ChunkSent", func() bool { return from.Counts().Sent == to.Counts().Received })
		if n := to.Waiting(); n > 0 {
			p.Errorf("%d records or chunks too many came", n)
		}
	})
}

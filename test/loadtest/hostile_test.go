//go:build unix

package loadtest

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	budget     = 8 * mib
	crowd      = 8
	stallLimit = 10 * time.Second
	// perConnection is what an idle rc connection takes, with the credit and the
	// replies that any may hold. slack is for the devices and for running handlers.
	perConnection = 1280 * kib
	slack         = 8 * mib
)

var sharedDevices auto.Devices

// A misfit is a transport whose dialling end may misbehave.
type misfit struct {
	transports.Transport
	// edit, if set, changes the set-up.
	edit func(*transports.Setup)
}

func newMisfit(name string, devices *auto.Devices, edit func(*transports.Setup)) rpc.Option {
	if name == "tcp" {
		return rpc.Transports(misfit{tcp.Transport{}, edit})
	}
	return rpc.Transports(misfit{cmp.Or(devices, &sharedDevices).Transport(name), edit})
}

func (m misfit) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	s.ProbeTimeout = patience // the machine may be busy
	if m.edit != nil {
		m.edit(s)
	}
	return m.Transport.Dial(ctx, s)
}

func ordinary(transport string, _ *brake) rpc.Option { return newMisfit(transport, nil, nil) }

// unresponsive makes a client that is alive and sends, but takes nothing large once a brake is on.
func unresponsive(transport string, b *brake) rpc.Option {
	if transport == "tcp" {
		return newMisfit(transport, nil, func(s *transports.Setup) { s.Socket = unreadSocket{s.Socket, b} })
	}
	return newMisfit(transport, &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return droppingWire{w, b} }}, nil)
}

type droppingWire struct {
	softroce.Wire
	*brake
}

func (w droppingWire) Receive(now cc.Time) (softroce.Datagrams, bool) {
	for {
		if d, ok := w.Wire.Receive(now); !ok || len(d.Data) <= kib || !w.on.Load() {
			return d, ok
		}
	}
}

type unreadSocket struct {
	net.Conn
	*brake
}

func (s unreadSocket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	s.pass(n)
	return n, err
}

// slow makes a client whose chunks pass a brake.
func slow(transport string, b *brake) rpc.Option {
	if transport == "tcp" {
		return newMisfit(transport, nil, func(s *transports.Setup) { s.Socket = brakedSocket{s.Socket, b} })
	}
	return newMisfit(transport, &auto.Devices{Wire: func(w softroce.Wire) softroce.Wire { return brakedWire{w, b} }}, nil)
}

// A brake that is on lets announcements through, and takes gap for each 4 KiB of
// anything larger, until ctx ends.
type brake struct {
	ctx context.Context
	gap time.Duration
	on  atomic.Bool
}

func (b *brake) pass(n int) {
	if n > kib && b.on.Load() {
		select {
		case <-time.After(b.gap * time.Duration(n) / (4 * kib)):
		case <-b.ctx.Done():
		}
	}
}

type brakedWire struct {
	softroce.Wire
	*brake
}

func (w brakedWire) Send(now cc.Time, b *softroce.Batch) error {
	w.pass(b.Size)
	return w.Wire.Send(now, b)
}

type brakedSocket struct {
	net.Conn
	*brake
}

func (s brakedSocket) Write(b []byte) (int, error) {
	s.pass(len(b))
	return s.Conn.Write(b)
}

// An attack is what each of a crowd of clients does. Unchecked, it would take many
// times the budget.
type attack struct {
	client  func(transport string, b *brake) rpc.Option
	gap     time.Duration
	calls   int
	request *note
	streams bool
	borrow  bool
	// harmless says that it leaves room for others, and must not be evicted.
	harmless bool
}

var everyPath = flag.Bool("every-path", false, "try each hostile client on every transport, with and without TLS, and keep it up after the first eviction")

func TestHostileClients(t *testing.T) {
	t.Parallel()
	large := &note{Data: filler()[:4*mib-kib]}
	var running sync.WaitGroup // they mostly wait, and so run together whatever -parallel says
	defer running.Wait()
	for i, client := range []struct {
		name string
		run  func(t *testing.T, transport string, sealed bool)
	}{
		{"never sends", attack{client: slow, gap: patience, calls: 2, request: large}.run},
		{"takes no large replies", attack{client: unresponsive, gap: patience, calls: 100, request: &note{Id: mib}}.run},
		{"drips", attack{client: slow, gap: 250 * time.Millisecond, calls: 2, request: large, borrow: true, harmless: true}.run},
		{"reads no streams", attack{client: ordinary, calls: 100, request: &note{Id: 256 * kib}, streams: true, harmless: true}.run},
		{"takes no small replies", attack{client: unresponsive, gap: patience, calls: 600, request: &note{Id: 10 * kib}, borrow: true}.run},
		{"takes no echoes", attack{client: unresponsive, gap: patience, calls: 4, request: &note{Data: filler()[:mib]}}.run},
		{"stalls in the handshake", stallHandshakes},
		{"is only paused", pauseAlone},
	} {
		for j := range 2 * len(allTransports) {
			if p := (path{transport: allTransports[j%len(allTransports)], sealed: j%2 == 1}); *everyPath || j == i%(2*len(allTransports)) {
				running.Go(func() {
					t.Run(client.name+"/"+p.String(), func(t *testing.T) { client.run(t, p.transport, p.sealed) })
				})
			}
		}
		if *everyPath {
			running.Wait()
		}
	}
}

func (a attack) run(t *testing.T, transport string, sealed bool) {
	srv := startServer(t, settings{MaxMemory: budget, TLS: sealed, Borrow: a.borrow})
	idle := srv.report()
	ctx := bounded(t)
	attacking, cancel := context.WithCancel(ctx)
	var calls sync.WaitGroup
	var conns []*rpc.Conn
	good := srv.connect(ctx, t, transport)
	// The server learns the size of a method's replies from its first.
	if !a.streams && a.request.Id > 0 {
		must(testsvc.NewNotesClient(good).Unary(ctx, a.request))
	}
	b := &brake{ctx: attacking, gap: a.gap}
	for range crowd {
		conns = append(conns, srv.connect(ctx, t, transport, a.client(transport, b)))
	}
	defer calls.Wait()
	defer cancel()
	connected := srv.report()
	b.on.Store(true)
	for _, conn := range conns {
		c := testsvc.NewNotesClient(conn)
		for range a.calls {
			calls.Go(func() {
				if a.streams {
					_, _ = c.Download(attacking, a.request)
				} else {
					_, _ = c.Unary(attacking, a.request)
				}
			})
		}
	}
	peak := watchUntil(ctx, t, srv, func(r report) bool { return r.Memory-connected.Memory > budget/4 || r.Evictions > 0 })
	done := make(chan struct{})
	go func() {
		defer close(done)
		for over, began := false, time.Now(); !over; time.Sleep(250 * time.Millisecond) {
			over = srv.evicted.Load() || a.harmless && time.Since(began) > stallLimit+2*time.Second
			paused := watchForPauses()
			err := errors.Join(tryEcho(ctx, good, 64), tryEcho(ctx, good, 256*kib))
			if paused() && status.Code(err) == codes.Unavailable {
				t.Log("this process stood still, and so its good client was not one")
				good, over = srv.connect(ctx, t, transport), false
			} else if err != nil {
				t.Error(err)
				return
			}
		}
	}()
	peak = peak.max(watchUntil(ctx, t, srv, func(r report) bool {
		// The rest of the crowd would fill the room that an eviction makes, for another stallLimit.
		if r.Evictions > 0 && !*everyPath && attacking.Err() == nil {
			cancel()
			for _, conn := range conns {
				calls.Go(func() { _ = conn.Close() })
			}
		}
		return channel.Closed(done)
	}))
	<-done
	if a.harmless && peak.Evictions > 0 {
		t.Error("a client was evicted")
	}
	checkMemory(t, idle, peak, 2*budget+(crowd+1)*perConnection+slack)
}

// watchForPauses returns a function that says whether this process has been held up since.
func watchForPauses() (paused func() bool) {
	const step, pause = 50 * time.Millisecond, 500 * time.Millisecond
	stop, result := make(chan struct{}), make(chan bool)
	go func() {
		held := false
		for !channel.Closed(stop) {
			began := time.Now()
			time.Sleep(step)
			held = held || time.Since(began) > pause
		}
		result <- held
	}()
	return func() bool {
		close(stop)
		return <-result
	}
}

func (r report) max(other report) report {
	return report{Memory: max(r.Memory, other.Memory), Pool: max(r.Pool, other.Pool), Evictions: max(r.Evictions, other.Evictions)}
}

// watchUntil returns the most that the server held.
func watchUntil(ctx context.Context, t *testing.T, srv *server, done func(report) bool) (peak report) {
	for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
		r := srv.report()
		peak = peak.max(r)
		if done(r) {
			return peak
		}
	}
	t.Errorf("waited in vain, with the server at %+v", peak)
	return peak
}

func checkMemory(t *testing.T, idle, peak report, limit int) {
	grown := peak.Memory - idle.Memory
	t.Logf("the server grew by %d KiB of %d allowed, held %d KiB of the pool, and ended %d connections", grown/kib, limit/kib, peak.Pool/kib, peak.Evictions)
	if max(grown, peak.Pool) > limit {
		t.Error("that is beyond its budget")
	}
}

// stalledExchange stops before a set-up's last step.
type stalledExchange struct {
	transports.Exchange
	sends int
	stall func() error
}

func (e *stalledExchange) Send(v any) error {
	e.sends--
	if e.sends == 0 {
		return e.stall()
	}
	return e.Exchange.Send(v)
}

func stallHandshakes(t *testing.T, transport string, sealed bool) {
	const handshakes = 4
	srv := startServer(t, settings{MaxMemory: budget, MaxHandshakes: handshakes, TLS: sealed})
	idle := srv.report()
	ctx, cancel := context.WithCancel(bounded(t))
	var dials, stalled sync.WaitGroup
	defer dials.Wait()
	defer cancel()
	for range handshakes {
		stalled.Add(1)
		reached := sync.OnceFunc(stalled.Done)
		late := newMisfit(transport, nil, func(s *transports.Setup) {
			s.Exchange = &stalledExchange{s.Exchange, map[string]int{"rc": 3, "ud": 3, "tcp": 1}[transport], func() error {
				reached()
				<-ctx.Done()
				return ctx.Err()
			}}
		})
		dials.Go(func() {
			defer reached()
			_, _ = srv.dial(ctx, transport, late)
		})
	}
	stalled.Wait()
	// Others say nothing, or announce an envelope or a TLS record and leave it at that.
	for i := range 3 * handshakes {
		socket := must(net.Dial("tcp", srv.address))
		defer socket.Close()
		must(socket.Write([]byte([]string{"", "VERB", "VERBATIM\x00\x40\x00\x00", "VERBATIM\x16\x03\x01\x40\x00"}[i%4])))
	}
	peak := srv.report()
	good := srv.connect(ctx, t, transport)
	echo(ctx, t, good, 64)
	echo(ctx, t, good, mib)
	checkMemory(t, idle, peak.max(srv.report()), (handshakes+1)*perConnection+slack)
}

// A client that holds the whole budget and waits for more keeps its connection, as
// long as nobody else needs any.
func pauseAlone(t *testing.T, transport string, sealed bool) {
	srv := startServer(t, settings{MaxMemory: mib, TLS: sealed})
	ctx := bounded(t)
	paused, resume := context.WithCancel(ctx)
	defer resume()
	b := &brake{ctx: paused, gap: patience}
	conn, other := srv.connect(ctx, t, transport, slow(transport, b)), srv.connect(ctx, t, transport)
	b.on.Store(true)
	var calls sync.WaitGroup
	for range 2 {
		calls.Go(func() { echo(ctx, t, conn, mib) })
	}
	time.Sleep(3 * time.Second)
	echo(ctx, t, other, 64)
	resume()
	calls.Wait()
}

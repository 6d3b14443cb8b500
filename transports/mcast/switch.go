package mcast

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mcast/internal/switchctl"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	maxRoutes = 4096
	// installTimeout is how long a sender may take over its two messages.
	installTimeout = 20 * time.Second
	acceptRetry    = 50 * time.Millisecond
)

// SwitchConfig holds a switch's choices.
type SwitchConfig struct {
	// Allow, if not empty, has the networks in which senders and receivers must be.
	Allow []netip.Prefix
	// Logger replaces slog's default logger, which is told of routes at the debug level.
	Logger *slog.Logger
	// Parent is the address of the next switch toward the root of a tree that adds vectors.
	Parent string
	// SlotMemory bounds the bytes that the sums of all jobs hold: 64 MiB by default.
	SlotMemory int
}

// A Switch replicates RC connections in software. Senders install routes over TCP,
// and packets come and go by UDP on the same address. It keeps no state beyond its
// routes, so groups carry on if it is restarted. It also adds vectors for the jobs of
// package collective, and those fail then.
type Switch struct {
	cfg      SwitchConfig
	listener net.Listener
	engine   *mcswitch.Switch
	driver   *driver.Driver
	backlog  cc.Bytes
	life     context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	// routes has a token for each control connection.
	routes chan struct{}
	jobs   jobs
	close  func() error
}

// ListenSwitch starts a switch on an address of one interface, such as
// "10.0.0.1:4791". RDMA devices can reach it only on that port.
func ListenSwitch(address string, cfg SwitchConfig) (*Switch, error) {
	if _, _, err := net.SplitHostPort(cfg.Parent); cfg.Parent != "" && err != nil {
		return nil, fmt.Errorf("a switch's parent is host:port, not %q", cfg.Parent)
	}
	if cfg.SlotMemory < 0 {
		return nil, errors.New("the memory of a switch's slots needs a limit")
	}
	listener, wire, err := listenBoth(address)
	if err != nil {
		return nil, err
	}
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // it never fails
	s := &Switch{
		cfg: cfg, listener: listener, engine: mcswitch.New(wire, rand.NewChaCha8(seed)),
		backlog: wire.Backlog(), routes: make(chan struct{}, maxRoutes),
	}
	if s.driver, err = driver.New(s.engine); err != nil {
		return nil, errors.Join(err, wire.Close(), listener.Close())
	}
	s.cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	s.cfg.SlotMemory = cmp.Or(cfg.SlotMemory, defaultSlotMemory)
	s.jobs.name, s.jobs.byID = rand.Uint64()|1, make(map[uint64]*job)
	s.life, s.stop = context.WithCancel(context.Background())
	s.close = sync.OnceValue(func() error {
		s.stop()
		err := listener.Close()
		s.workers.Wait()
		return errors.Join(err, s.driver.Close())
	})
	s.workers.Go(s.accept)
	return s, nil
}

// listenBoth opens the two ports, which have the same number.
func listenBoth(address string) (net.Listener, softroce.Wire, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, nil, err
	}
	if resolved.IP == nil || resolved.IP.IsUnspecified() {
		return nil, nil, fmt.Errorf("a switch needs the address of one interface, not %q: each packet's checksum covers it", address)
	}
	// A UDP port that the kernel picks may be taken for TCP.
	const attempts = 16
	for attempt := 1; ; attempt++ {
		wire, err := softroce.Listen(netip.AddrPortFrom(resolved.AddrPort().Addr().Unmap(), uint16(resolved.Port)))
		if err != nil {
			return nil, nil, err
		}
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: resolved.IP, Zone: resolved.Zone, Port: int(wire.Addr().Port())})
		if err == nil {
			return listener, wire, nil
		}
		err = errors.Join(err, wire.Close())
		if resolved.Port != 0 || attempt == attempts {
			return nil, nil, err
		}
	}
}

// Addr is the address that senders are given.
func (s *Switch) Addr() net.Addr { return s.listener.Addr() }

// SwitchStats count a switch's routes and packets.
type SwitchStats struct {
	// Routes counts the senders' routes, and the ranks that are enrolled.
	Routes int
	// Received came from senders. Copied left for receivers, and Spared did not,
	// since the receiver had them. Dropped were malformed, corrupt or stray.
	Received, Copied, Spared, Dropped uint64
	// Contributions came to be added, duplicates included.
	Contributions uint64
}

// Stats returns the counts so far, which are zero after Close.
func (s *Switch) Stats() SwitchStats {
	var c mcswitch.Counters
	s.driver.Inspect(func() { c = s.engine.Counters() })
	return SwitchStats{len(s.routes), c.Received, c.Copied, c.Spared, c.Dropped, c.Contributions}
}

// A SwitchPath is a way through a switch's decisions, and the packets that have taken it. A sender's
// packet takes one for each receiver.
type SwitchPath struct {
	// Steps ends with "accepted", "not copied" or "dropped".
	Steps   []string
	Packets uint64
	// From is the sender of the latest. To is its receiver, if it got so far.
	From, To netip.AddrPort
}

// Paths says what has become of the packets so far, and why. The commonest come first.
func (s *Switch) Paths() (paths []SwitchPath) {
	s.driver.Inspect(func() {
		for _, p := range s.engine.Paths() {
			paths = append(paths, SwitchPath(p))
		}
	})
	return paths
}

// Close stops the switch. Its groups carry on by fan-out.
func (s *Switch) Close() error { return s.close() }

func (s *Switch) accept() {
	for s.life.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil {
			select {
			case <-time.After(acceptRetry):
				s.cfg.Logger.Warn("switch: cannot accept connections for now", "error", err)
			case <-s.life.Done():
			}
			continue
		}
		select {
		case s.routes <- struct{}{}:
			s.workers.Go(func() {
				defer func() { <-s.routes }()
				s.serve(conn)
			})
		default:
			_ = conn.Close() // the sender carries on without us
		}
	}
}

// serve holds one route, or one rank's enrolment, for as long as its sender holds the connection.
func (s *Switch) serve(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(s.life, func() { _ = conn.Close() })()
	tcpinfo.WatchPeer(conn, tcpinfo.DefaultTimeout)
	_ = conn.SetDeadline(time.Now().Add(installTimeout)) // a closed connection fails its next use
	control := switchctl.New(conn)
	request, err := control.Receive()
	switch {
	case err != nil:
	case request.Switch < switchctl.Version:
		err = errors.New("this is a switch, which serves no calls")
	case request.Aggregate != nil:
		err = s.serveRank(conn, *request.Aggregate)
	default:
		err = s.serveRoute(conn, control, request.Leaves)
	}
	if err != nil {
		s.cfg.Logger.Debug("switch: a request was refused", "sender", conn.RemoteAddr(), "error", err)
		_ = control.Send(switchctl.Message{Error: err.Error()}) // a courtesy
	}
}

func (s *Switch) serveRoute(conn net.Conn, control *switchctl.Conn, leaves int) error {
	route, err := s.open(control, leaves, tcpinfo.IP(conn.RemoteAddr()))
	if route != nil {
		defer s.driver.Inspect(route.Close)
	}
	if err == nil {
		err = s.connect(control, route)
	}
	if err != nil {
		return err
	}
	s.cfg.Logger.Debug("switch: a route was installed", "sender", conn.RemoteAddr())
	_ = conn.SetDeadline(time.Time{})
	_, _ = io.CopyN(io.Discard, conn, switchctl.MaxBytes)
	return nil
}

func (s *Switch) open(control *switchctl.Conn, leaves int, from netip.Addr) (route *mcswitch.Route, err error) {
	if leaves < 1 || leaves > switchctl.MaxLeaves {
		return nil, fmt.Errorf("a switch copies to between 1 and %d receivers, not %d; chain several", switchctl.MaxLeaves, leaves)
	}
	if err := s.allow(from); err != nil {
		return nil, err
	}
	s.driver.Inspect(func() { route = s.engine.Open(leaves) })
	reply := switchctl.Message{Switch: switchctl.Version, Backlog: s.backlog}
	reply.Sender, reply.Receivers = route.Ports()
	return route, control.Send(reply)
}

func (s *Switch) connect(control *switchctl.Conn, route *mcswitch.Route) error {
	request, err := control.Receive()
	for _, peer := range append([]mcswitch.Endpoint{request.Sender}, request.Receivers...) {
		err = cmp.Or(err, s.allow(peer.Address.Addr()))
	}
	if err == nil {
		s.driver.Inspect(func() { err = route.Connect(request.Sender, request.Receivers, roce.PSN(request.First)) })
	}
	if err != nil {
		return err
	}
	return control.Send(switchctl.Message{})
}

func (s *Switch) allow(ip netip.Addr) error {
	if len(s.cfg.Allow) > 0 && !slices.ContainsFunc(s.cfg.Allow, func(p netip.Prefix) bool { return p.Contains(ip.WithZone("")) }) {
		return fmt.Errorf("%v is in none of the networks that the switch allows", ip)
	}
	return nil
}

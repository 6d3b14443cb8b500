package mcast

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	// softGroupPort is that of groups without hardware, since kernel rxe takes RoCE's.
	softGroupPort = 4792
	// ethernetMTU is assumed of a path whose connection does not say.
	ethernetMTU = 1024
	// switchHostDelay is what the default controller allows hosts on a switched path. A
	// round trip waits twice for the switch's process, and for the slowest of the members.
	switchHostDelay = 2 * time.Millisecond
)

// A Member is one of those that a [Sender] reaches.
type Member struct {
	// Connection describes the sender's connection to it.
	Connection transports.Info
	// Switches lead to it, from the first, which is the same for all members.
	Switches []string
}

// A Sender is the sending end of a feed: one reliable stream of bytes to fixed members,
// at the pace of the slowest.
type Sender struct {
	leasedEnd[feed.Sender]
	options FeedOptions
	members []Member
	need    rdma.Need
	terms   feed.Terms
	// route is nil without a switch.
	route *route
}

// NewSender proposes [Sender.Terms] for at least one member. It must be closed.
func NewSender(o FeedOptions, members []Member) (*Sender, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, errors.New("a feed needs a member")
	}
	connections := make([]transports.Info, len(members))
	for i, m := range members {
		if o.Mode == Switched && len(m.Switches) == 0 {
			return nil, errors.New("a switched feed needs a switch for each member")
		}
		connections[i] = m.Connection
	}
	// The sender uses hardware if any of its connections does.
	leading := max(0, slices.IndexFunc(connections, func(c transports.Info) bool { return isHardware(c.Device) }))
	need, err := needOf(connections[leading], o.Options)
	if err != nil {
		return nil, err
	}
	s := &Sender{options: o, members: members, need: need}
	s.failed = make(chan error, 1)
	s.terms = feed.Terms{MTU: 4096, TrafficClass: o.Options.TrafficClass, ServiceLevel: o.Options.ServiceLevel}
	if o.Mode == Multicast {
		s.terms.Group = pickGroup(need.Path.Local, connections)
	}
	return s, nil
}

// Terms are a proposal until Connect has settled them.
func (s *Sender) Terms() Terms { return Terms(s.terms) }

// Connect takes the endpoint of each member's [Receiver], and returns what each is to connect to.
func (s *Sender) Connect(ctx context.Context, offers []Endpoint) ([]Endpoint, error) {
	if len(offers) != len(s.members) {
		return nil, fmt.Errorf("%d members made %d offers", len(s.members), len(offers))
	}
	endpoints := make([]feed.Endpoint, len(offers))
	for i, m := range s.members {
		if err := offers[i].Check(); err != nil {
			return nil, err
		}
		endpoints[i] = feed.Endpoint(offers[i])
		endpoints[i].Address = reachable(endpoints[i], m.Connection)
		s.terms.MTU = min(s.terms.MTU, endpoints[i].MTU, cmp.Or(m.Connection.MTU, ethernetMTU))
	}
	if s.options.Mode == Switched {
		return s.joinSwitch(ctx, endpoints)
	}
	return s.joinGroup(endpoints)
}

func (s *Sender) joinGroup(endpoints []feed.Endpoint) ([]Endpoint, error) {
	s.need.FromHardware = slices.ContainsFunc(endpoints, func(s feed.Endpoint) bool { return !s.Soft })
	if err := s.start(feed.NewMulticastSender); err != nil {
		return nil, err
	}
	return slices.Repeat([]Endpoint{Endpoint(s.endpoint)}, len(endpoints)), s.aim(endpoints, feed.MulticastAbilities())
}

func (s *Sender) joinSwitch(ctx context.Context, endpoints []feed.Endpoint) (peers []Endpoint, err error) {
	if s.route, err = openRoute(ctx, s.members, s.options.Options.PeerTimeout, s.failed); err != nil {
		return nil, err
	}
	s.need.Path, s.terms.MTU = s.route.root.path, min(s.terms.MTU, s.route.mtu())
	if err := s.start(feed.NewSwitchSender); err != nil {
		return nil, err
	}
	entry, peers, err := s.route.connect(ctx, s.endpoint, endpoints, s.terms.First)
	if err != nil {
		return nil, err
	}
	return peers, s.aim([]feed.Endpoint{entry}, feed.SwitchAbilities(s.endpoint.Soft))
}

func (s *Sender) start(newEnd func(*rdma.Adapter) (feed.Sender, error)) error {
	err := s.open(s.options, s.need, newEnd)
	if err == nil {
		s.terms.First, s.terms.MTU = s.lease.Adapter.FirstSequence(), min(s.terms.MTU, s.endpoint.MTU)
	}
	return err
}

func (s *Sender) aim(peers []feed.Endpoint, abilities rdma.Abilities) error {
	o := s.options.Options
	if s.options.Mode == Switched && s.endpoint.Soft && o.Controller == "" {
		o.Params = cc.Params{"host_delay": switchHostDelay.String()}
	}
	plan, err := abilities.Plan(o.Controller, o.Params, abilities.Recovery)
	if err == nil {
		s.lease.Driver.Do(func() { err = s.end.Connect(s.terms, peers, plan) })
	}
	return err
}

// Write appends to the stream of a connected sender, and takes over a reference to each buffer.
func (s *Sender) Write(buffers ...*mem.Buffer) {
	s.lease.Driver.Do(func() {
		for _, b := range buffers {
			s.end.Write(b)
		}
	})
}

// Progress says how many bytes have been written, and how many all members have.
func (s *Sender) Progress() (written, delivered int64) {
	s.lease.Driver.Inspect(func() { written, delivered = s.end.Progress() })
	return written, delivered
}

// Endpoint describes a connected sender.
func (s *Sender) Endpoint() Endpoint { return Endpoint(s.endpoint) }

// Device names the device of a connected sender.
func (s *Sender) Device() string { return s.lease.Adapter.Info.Name }

// Stats describes the flow of a connected sender.
func (s *Sender) Stats() (stats transports.Stats) {
	s.lease.Driver.Inspect(func() { stats = s.lease.Adapter.Stats(s.end.Stats()) })
	return stats
}

// Failed delivers the cause if the sender's queue pair or a switch stops working.
func (s *Sender) Failed() <-chan error { return s.failed }

// Close frees the sender and its route. It must be called once.
func (s *Sender) Close() {
	s.close()
	s.route.close()
}

func isHardware(device string) bool { return device != "" && device != softroce.Name }

// pickGroup draws an address of the scope that is left to organizations.
func pickGroup(local netip.Addr, connections []transports.Info) verbs.Address {
	group := verbs.Address{UDPPort: softGroupPort}
	for _, c := range connections {
		if isHardware(c.Device) || isHardware(c.PeerDevice) {
			group.UDPPort = verbs.RoCEPort
		}
	}
	var b [16]byte
	_, _ = crand.Read(b[12:]) // it never fails
	if local.Is4() {
		group.GID = netip.AddrFrom4([4]byte{239, 192 | b[13]&3, b[14], b[15]})
	} else {
		b[0], b[1], b[12] = 0xff, 0x18, b[12]|0x80
		group.GID = netip.AddrFrom16(b)
	}
	return group
}

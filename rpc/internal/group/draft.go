package group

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
	"github.com/verbatim-rpc/verbatim/transports/mcast"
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

// A draft is one attempt at a feed.
type draft struct {
	*Sender
	feed  *sharedFeed
	wait  time.Duration
	terms feed.Terms
}

type answer struct {
	from *connection
	note
}

// run sets the feed up and puts it in use, without the members that were left out.
func (d *draft) run(ctx context.Context, left refusals) (err error) {
	s, t := d.Sender, d.feed
	s.mu.Lock()
	s.draft = t
	s.mu.Unlock()
	if err = d.connect(ctx); err == nil {
		err = d.probe(ctx)
	}
	s.mu.Lock()
	if s.draft = nil; err == nil {
		err = d.activate(left)
	}
	s.mu.Unlock()
	if err != nil {
		t.close()
	}
	return err
}

func (d *draft) activate(left refusals) error {
	s, t := d.Sender, d.feed
	for _, l := range t.connections {
		if l.member.connection != l || l.draining() {
			return refusals{l: errors.New("it went down")}
		}
	}
	for l, cause := range left {
		s.expel(l, cause)
	}
	for _, l := range t.connections {
		l.shared = true
	}
	s.feed, t.first, t.next, t.startCost = t, s.next, s.next, s.cost
	s.cause = causeOf(t.skipped)
	s.setWay(t.way())
	s.announce()
	return nil
}

// connect has every end open a queue pair, and joins them.
func (d *draft) connect(ctx context.Context) error {
	t, o := d.feed, d.cfg.Options
	// The sender uses hardware if any of its connections does.
	need, err := needOf(t.connections[max(0, slices.IndexFunc(t.connections, func(l *connection) bool { return isHardware(l.info.Device) }))].info, o)
	if err != nil {
		return err
	}
	d.terms = feed.Terms{MTU: 4096, TrafficClass: o.TrafficClass, ServiceLevel: o.ServiceLevel}
	if t.mode == mcast.Multicast {
		d.terms.Group = pickGroup(need.Path.Local, t.connections)
	}
	offers, err := d.ask(ctx, noteOffer, 2*d.wait, func(int) note { return note{Kind: notePrepare, Mode: t.mode, Terms: d.terms} })
	if err != nil {
		return err
	}
	stations := make([]feed.Station, len(offers))
	for i, l := range t.connections {
		stations[i] = offers[i].Station
		stations[i].Address = reachable(stations[i], l.info)
		if mtu := stations[i].MTU; mtu < minMTU || mtu&(mtu-1) != 0 {
			return refusals{l: violation("it offered an MTU of %d", mtu)}
		}
		d.terms.MTU = min(d.terms.MTU, stations[i].MTU, cmp.Or(l.info.MTU, ethernetMTU))
	}

	join := d.joinGroup
	if t.mode == mcast.Switched {
		join = d.joinSwitch
	}
	peers, err := join(ctx, need, stations)
	if err != nil {
		return err
	}
	var key []byte
	var ownKeys [][]byte
	if slices.ContainsFunc(t.connections, func(l *connection) bool { return l.info.Sealed }) {
		key = newKey()
		for range t.connections {
			ownKeys = append(ownKeys, newKey())
		}
	}
	if t.guard, err = newGuard(key, ownKeys...); err != nil {
		return err
	}
	_, err = d.ask(ctx, noteReady, 2*d.wait, func(i int) note {
		n := note{Kind: noteConnect, Terms: d.terms, Station: peers[i], Key: key}
		if key != nil {
			n.OwnKey, n.Index, n.Tags = ownKeys[i], i, len(ownKeys)
		}
		return n
	})
	return err
}

// joinGroup connects the sender to the members' stations, and returns what each of
// them is to connect to.
func (d *draft) joinGroup(_ context.Context, need rdma.Need, stations []feed.Station) ([]feed.Station, error) {
	need.FromHardware = slices.ContainsFunc(stations, func(s feed.Station) bool { return !s.Soft })
	err := d.open(need, feed.NewMulticastSender)
	if err == nil {
		err = d.aim(stations, feed.MulticastAbilities())
	}
	return slices.Repeat([]feed.Station{d.feed.endpoint.station}, len(stations)), err
}

// joinSwitch is joinGroup by way of a tree of switches.
func (d *draft) joinSwitch(ctx context.Context, need rdma.Need, stations []feed.Station) (peers []feed.Station, err error) {
	t := d.feed
	ctx, cancel := context.WithTimeout(ctx, 2*d.wait)
	defer cancel()
	paths := make([][]string, len(t.connections))
	for i, l := range t.connections {
		paths[i] = d.cfg.Below[l.member.target]
	}
	if t.route, err = openRoute(ctx, d.cfg.Switch, paths, d.cfg.Options.PeerTimeout); err != nil {
		return nil, err
	}
	need.Path, d.terms.MTU = t.route.root.path, min(d.terms.MTU, t.route.mtu())
	if err := d.open(need, feed.NewSwitchSender); err != nil {
		return nil, err
	}
	entry, peers, err := t.route.connect(ctx, t.endpoint.station, stations, d.terms.First)
	if err != nil {
		return nil, err
	}
	return peers, d.aim([]feed.Station{entry}, feed.SwitchAbilities(t.endpoint.station.Soft))
}

func (d *draft) open(need rdma.Need, newEnd func(*rdma.Hub) (feed.Sender, error)) error {
	endpoint := &d.feed.endpoint
	err := endpoint.open(rdma.DevicesOf(d.cfg.Transports), need, newEnd)
	if err == nil {
		d.terms.First, d.terms.MTU = endpoint.lease.Hub.FirstSequence(), min(d.terms.MTU, endpoint.station.MTU)
	}
	return err
}

func (d *draft) aim(peers []feed.Station, abilities rdma.Abilities) error {
	endpoint, o := &d.feed.endpoint, d.cfg.Options
	if d.feed.mode == mcast.Switched && endpoint.station.Soft && o.Controller == "" {
		o.Params = cc.Params{"host_delay": switchHostDelay.String()}
	}
	plan, err := abilities.Plan(o.Controller, o.Params, abilities.Recovery)
	if err == nil {
		endpoint.lease.Driver.Do(func() { err = endpoint.end.Connect(d.terms, peers, plan) })
	}
	return err
}

// probe proves that full packets reach every member, and that feedback comes back.
func (d *draft) probe(ctx context.Context) error {
	t, call := d.feed, mem.Get(prefixSize+probeSize+crcSize)
	defer call.Release()
	clear(call.Bytes())
	prefix{body: probeSize}.put(call.Bytes())
	t.endpoint.lease.Driver.Do(func() { t.endpoint.end.Write(t.guard.protect(call)) })
	if _, err := d.ask(ctx, noteHeard, d.wait/2, nil); err != nil {
		return err
	}
	for deadline := time.Now().Add(d.wait / 2); ; {
		if written, delivered := t.progress(); written == delivered {
			return nil
		}
		if time.Now().After(deadline) || !sleep(ctx, time.Millisecond) {
			return fmt.Errorf("%w: the members heard a probe, but their acknowledgements do not reach %v",
				transports.ErrDeadPath, t.endpoint.station.Address.GID)
		}
	}
}

// ask sends each member its question, if there is one, and waits for their answers.
func (d *draft) ask(ctx context.Context, want noteKind, wait time.Duration, question func(member int) note) ([]note, error) {
	t, silent := d.feed, refusals{}
	silence := fmt.Errorf("it did not answer in %v", wait)
	if question == nil {
		silence = fmt.Errorf("%w: a probe did not reach it in %v; check that %s", transports.ErrDeadPath, wait, d.hint())
	}
	for i, l := range t.connections {
		if silent[l] = silence; question != nil {
			n := question(i)
			n.Feed = t.id
			l.say(n)
		}
	}
	answers, timeout := make([]note, len(t.connections)), time.After(wait)
	for len(silent) > 0 {
		select {
		case a := <-t.answers:
			if i := slices.Index(t.connections, a.from); i >= 0 && a.Kind == noteFailed {
				return nil, refusals{a.from: errors.New(a.Error)}
			} else if i >= 0 && a.Kind == want {
				answers[i] = a.note
				delete(silent, a.from)
			}
		case err := <-t.endpoint.failed:
			return nil, err
		case <-timeout:
			return nil, silent
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return answers, nil
}

func (d *draft) hint() string {
	if group := d.terms.Group; group.GID.IsValid() {
		return fmt.Sprintf("it is on the sender's subnet, and that multicast to %v, UDP port %d, passes", group.GID, group.UDPPort)
	}
	return "UDP passes both ways between it and its switch, which must be on port 4791 for an RDMA device"
}

func isHardware(device string) bool { return device != "" && device != softroce.Name }

// pickGroup draws an address of the scope that is left to organizations.
func pickGroup(local netip.Addr, connections []*connection) verbs.Address {
	group := verbs.Address{UDPPort: softGroupPort}
	for _, l := range connections {
		if isHardware(l.info.Device) || isHardware(l.info.PeerDevice) {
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

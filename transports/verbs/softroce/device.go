// Package softroce is an RDMA device written in Go. It puts standard RoCEv2 on
// a UDP socket, and so needs no hardware, kernel module or privilege. It talks
// to another soft device on any port, and to a NIC or kernel rxe on port 4791.
//
// A [Device] does no I/O and reads no clock: packets come and go through its
// [Wire], so that the same code runs on a socket and on a simulated link.
package softroce

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Name is the device's name in targets and in Info.
const Name = "soft"

const (
	maxMTU     = 4096
	maxSGEs    = 32
	maxInline  = 256
	maxDepth   = 1 << 16
	maxCQDepth = 1 << 22
	// firstQPN leaves out the numbers that the specification reserves, and
	// lastQPN that of multicast.
	firstQPN, lastQPN = 0x100, 0xfffffe
	multicastQPN      = 0xffffff
)

// A Device is a soft RoCEv2 device. It implements [verbs.Device].
type Device struct {
	wire   Wire
	random *rand.Rand
	timing *flow.Timing
	out    outbox
	in     inbox

	qps      idmap.Map[verbs.QPN, queuePair]
	timers   wheel.Wheel
	schedule flow.Schedule
	events   ring.Queue[verbs.Event]
	// posted has the UD queue pairs with sends. These never wait their turn on the wheel,
	// since their owners take the memory back after the next Flush.
	posted ring.Queue[*queuePair]
	// attached, if set, is the UD queue pair that hears multicast groups.
	attached *queuePair
	peers    map[uint64]*Peer
}

var _ verbs.Device = (*Device)(nil)

// simulated is how package simhost gives a device its wire, with another timing than that of software.
type simulated interface {
	Simulated() (wire Wire, timing *flow.Timing, skipICRC bool)
}

// New returns a device that owns wire. Its queue pair numbers come from random,
// which must be unpredictable outside tests: they keep strangers' packets out.
func New(wire Wire, random rand.Source) *Device {
	d := &Device{wire: wire, random: rand.New(random), timing: &flow.Software, peers: make(map[uint64]*Peer)}
	if s, ok := wire.(simulated); ok {
		d.wire, d.timing, d.in.icrc.Off = s.Simulated()
		d.out.icrc.Off = d.in.icrc.Off
	}
	d.out.init(d.wire)
	d.in.own = wire.Addr()
	return d
}

// Info implements [verbs.Device]. The route to a peer may allow a smaller MTU.
func (d *Device) Info() verbs.Info {
	addr := d.wire.Addr()
	return verbs.Info{
		Name: Name, Address: verbs.Address{GID: addr.Addr(), UDPPort: addr.Port()},
		MTU: maxMTU, Soft: true, MaxCQDepth: maxCQDepth, Backlog: d.wire.Backlog(),
	}
}

// Register implements [verbs.Device], and has nothing to do.
func (d *Device) Register([]byte) (verbs.MR, error) { return anyMemory{}, nil }

type anyMemory struct{}

func (anyMemory) Key() uint32  { return 0 }
func (anyMemory) Close() error { return nil }

// NewCQ implements [verbs.Device].
func (d *Device) NewCQ(depth int) (verbs.CQ, error) {
	if depth < 1 || depth > maxCQDepth {
		return nil, fmt.Errorf("softroce: a completion queue's depth must be 1 to %d, not %d", maxCQDepth, depth)
	}
	return &completionQueue{device: d}, nil
}

// NewSRQ implements [verbs.Device]. Receives [verbs.SoftQP.OnDemand] serve the purpose.
func (d *Device) NewSRQ(verbs.CQ, int) (verbs.SRQ, error) { return nil, errors.ErrUnsupported }

// NewQP implements [verbs.Device].
func (d *Device) NewQP(cfg verbs.QPConfig) (verbs.QP, error) {
	cq, ok := cfg.CQ.(*completionQueue)
	limits := cfg.Limits
	switch {
	case !ok || cq.device != d:
		return nil, errors.New("softroce: the completion queue is not this device's")
	case cfg.Type != verbs.RC && cfg.Type != verbs.UD:
		return nil, fmt.Errorf("softroce: unknown queue pair type %d", cfg.Type)
	case min(limits.SendDepth, limits.RecvDepth) < 1 || max(limits.SendDepth, limits.RecvDepth) > maxDepth:
		return nil, fmt.Errorf("softroce: a work queue's depth must be 1 to %d", maxDepth)
	}
	limits.SendSGEs = min(max(limits.SendSGEs, 1), maxSGEs)
	limits.Inline = min(max(limits.Inline, 0), maxInline)
	qp := &queuePair{device: d, cq: cq, kind: cfg.Type, limits: limits}
	for qp.num == 0 || d.qps.Get(qp.num) != nil {
		qp.num = verbs.QPN(firstQPN + d.random.IntN(lastQPN-firstQPN))
	}
	qp.timer.Task = qp
	qp.domain, _ = cfg.Domain.(*domain)
	d.qps.Put(qp.num, qp)
	return qp, nil
}

// NewRoute implements [verbs.Device].
func (d *Device) NewRoute(to verbs.Address, class verbs.Class) (verbs.Route, error) {
	return d.newRoute(to, class)
}

func (d *Device) newRoute(to verbs.Address, class verbs.Class) (*route, error) {
	ip, own := to.GID.Unmap().WithZone(""), d.wire.Addr().Addr()
	if !ip.IsValid() || ip.Is4() != own.Is4() || to.UDPPort == 0 {
		return nil, fmt.Errorf("softroce: %v cannot reach %v, UDP port %d; both ends must speak RoCEv2 over one IP version",
			own, to.GID, to.UDPPort)
	}
	peer := d.peers[to.Token]
	if peer == nil || to.Token == 0 {
		peer = &Peer{addr: netip.AddrPortFrom(ip, to.UDPPort)}
	}
	return &route{peer: peer, class: class.Traffic&^ecnMask | ect0, translated: to.Translated}, nil
}

// Flush implements [verbs.Device].
func (d *Device) Flush(now cc.Time) {
	d.timers.Run(now)
	for d.posted.Len() > 0 {
		qp := d.posted.Pop()
		qp.posted = false
		qp.sendDatagrams(now)
	}
	d.out.flush(now)
}

// Deadline implements [verbs.Device].
func (d *Device) Deadline() cc.Time {
	if d.posted.Len() > 0 {
		return wheel.Now
	}
	return min(d.timers.Deadline(), d.wire.Deadline())
}

// NextEvent implements [verbs.Device].
func (d *Device) NextEvent() (verbs.Event, bool) {
	if d.events.Len() == 0 {
		return verbs.Event{}, false
	}
	return d.events.Pop(), true
}

// Arm implements [verbs.Device]. Completions arise only in Receive and Flush,
// so a readable socket is all the notification there is.
func (d *Device) Arm() error { return nil }

// Descriptors implements [verbs.Device].
func (d *Device) Descriptors() []int { return d.wire.Descriptors() }

// Close implements [verbs.Device].
func (d *Device) Close() error { return d.wire.Close() }

// Counters count the packets that a device dropped.
type Counters struct {
	// Malformed packets did not parse or made no sense to their queue pair.
	Malformed uint64
	// Corrupt packets had a wrong ICRC.
	Corrupt uint64
	// Stray packets named no queue pair or came from another address than its peer's.
	Stray uint64
	// NoReceive datagrams found no receive posted.
	NoReceive uint64
	// Unsent packets were refused by the wire.
	Unsent uint64
}

// Counters returns the device's counters.
func (d *Device) Counters() Counters {
	counters := d.in.counters
	counters.Unsent = d.out.failed
	return counters
}

// Dropped is the sum of the counters.
func (d *Device) Dropped() uint64 {
	c := d.Counters()
	return c.Malformed + c.Corrupt + c.Stray + c.NoReceive + c.Unsent
}

// checkMTU accepts the five MTUs of InfiniBand.
func checkMTU(mtu int) error {
	if mtu < 256 || mtu > maxMTU || mtu&(mtu-1) != 0 {
		return fmt.Errorf("softroce: the MTU must be a power of two from 256 to %d, not %d", maxMTU, mtu)
	}
	return nil
}

// largestPacket bounds what any peer may send.
const largestPacket = roce.BTHSize + roce.PlacementSize + roce.RETHSize + maxMTU + roce.TelemetrySize + roce.ICRCSize

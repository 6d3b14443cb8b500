package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/driver"
	"github.com/verbatim-rpc/verbatim/internal/mux"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	minMTU = 256
	// packetOverhead is IPv6, UDP, the longest transport headers and the ICRC.
	packetOverhead = 40 + 8 + 24 + 4
	minWindow      = 16 << 10
	// MaxWindow bounds the bytes that a flow has in flight.
	MaxWindow = 2 << 20
)

// Window is the most that a flow may have in flight to or from a device with this
// backlog. A backlog of 0 sets no bound.
func Window(backlog cc.Bytes) cc.Bytes {
	if backlog <= 0 {
		return MaxWindow
	}
	return min(max(backlog/2, minWindow), MaxWindow)
}

// A request opens the exchange. The accepting end answers with its side, the
// dialling end sends its own, and the accepting end confirms. When its probe has
// been answered, the dialling end confirms too.
type request struct {
	Soft         bool      `json:"soft,omitempty"`
	Insist       bool      `json:"insist,omitempty"`
	Controller   string    `json:"cc,omitempty"`
	Params       cc.Params `json:"cc_params,omitempty"`
	Recovery     string    `json:"recovery,omitempty"`
	TrafficClass uint8     `json:"tclass,omitempty"`
	ServiceLevel uint8     `json:"sl,omitempty"`
	// From and To are the ends of the TCP connection, as the dialling one sees them.
	From netip.AddrPort `json:"from,omitzero"`
	To   netip.AddrPort `json:"to,omitzero"`
}

// A side describes one end and its device.
type side struct {
	Kind
	Offer
	Device  string        `json:"device"`
	Address verbs.Address `json:"address"`
	MTU     int           `json:"mtu"`
	Backlog cc.Bytes      `json:"backlog,omitempty"`
	// The accepting end settles the defaults, which another release may change.
	Controller string `json:"cc"`
	Recovery   string `json:"recovery"`
	// Across address translation, the accepting end invites and the other proves.
	Invitation *invitation `json:"knock,omitempty"`
	Proof      uint64      `json:"proof,omitempty,string"`
}

type confirmation struct{}

// A joining is one end of a connection that is being made.
type joining struct {
	Lease
	protocol Protocol
	setup    *transports.Setup
	path     tcpinfo.Path
	request  request

	own   side
	link  Link
	conn  *driver.Conn
	watch *watch

	door *door
	// translated is where the peer's device is reached, if that is through translation.
	translated netip.AddrPort
}

func newJoining(p Protocol, s *transports.Setup) (*joining, error) {
	j := &joining{protocol: p, setup: s, path: tcpinfo.Of(s.Socket)}
	if !j.path.Local.IsValid() || !j.path.Peer.IsValid() {
		return nil, fmt.Errorf("%s needs a connection over IP, not %s; choose tcp", p.Name(), s.Socket.LocalAddr().Network())
	}
	return j, nil
}

// Dial makes the dialling end of a connection, on the device of s.Options.
func (d *Devices) Dial(ctx context.Context, p Protocol, s *transports.Setup) (transports.Conn, error) {
	d = cmp.Or(d, &machine)
	j, err := newJoining(p, s)
	if err != nil {
		return nil, err
	}
	return j.finish(d.dial(ctx, j))
}

// Accept makes the accepting end of a connection.
func (d *Devices) Accept(p Protocol, s *transports.Setup) (transports.Conn, error) {
	d = cmp.Or(d, &machine)
	j, err := newJoining(p, s)
	if err != nil {
		return nil, errors.Join(s.Receive(&request{}), err)
	}
	return j.finish(d.accept(j))
}

func (d *Devices) dial(ctx context.Context, j *joining) (err error) {
	s, o := j.setup, j.setup.Options
	j.request = request{
		Soft: o.Device == softroce.Name, Insist: s.Insist,
		Controller: o.Controller, Params: o.Params, Recovery: o.Recovery,
		TrafficClass: o.TrafficClass, ServiceLevel: o.ServiceLevel,
	}
	j.request.From, j.request.To = j.ends()
	var at place
	if !j.request.Soft {
		if at, err = d.findHardware(o, j.path); err != nil {
			return err
		}
	} else if o.Port != 0 || o.GID != nil {
		return errors.New("the soft device has no ports or GIDs to choose from; drop the options port and gid")
	}
	var peer side
	if err := exchange(s, j.request, &peer); err != nil {
		return err
	}
	if j.request.Soft {
		at = j.softPlace(peer.Soft)
	}
	if j.Lease, err = d.acquire(at, false, o.Pollers); err != nil {
		return err
	}
	j.request.Controller, j.request.Recovery = peer.Controller, peer.Recovery
	if err := j.open(peer.Kind, false); err != nil {
		return err
	}
	if peer.Invitation != nil {
		if err := j.knock(ctx, peer); err != nil {
			return err
		}
		go j.keepOpen(cmp.Or(d.KeepMapping, keepMapping))
	}
	if err := j.connect(peer); err != nil {
		return err
	}
	if err := exchange(s, j.own, &confirmation{}); err != nil {
		return err
	}
	if err := j.probe(ctx, peer); err != nil {
		return err
	}
	return s.Send(confirmation{})
}

func (d *Devices) accept(j *joining) error {
	if err := j.setup.Receive(&j.request); err != nil {
		return err
	}
	at, err := d.meet(j)
	if err != nil {
		return err
	}
	if j.Lease, err = d.acquire(at, true, j.setup.Options.Pollers); err != nil {
		return err
	}
	// Two ends that can reach each other agree on InfiniBand.
	if err := j.open(Kind{Soft: j.request.Soft, InfiniBand: j.Hub.Info.InfiniBand}, true); err != nil {
		return err
	}
	if err := j.invite(); err != nil {
		return err
	}
	var peer side
	if err := exchange(j.setup, j.own, &peer); err != nil {
		return err
	}
	if peer.Soft != j.request.Soft {
		return errors.New("the peer changed its kind of device during set-up")
	}
	if j.door != nil {
		if err := j.admit(peer); err != nil {
			return err
		}
	}
	if err := j.connect(peer); err != nil {
		return err
	}
	return exchange(j.setup, confirmation{}, &confirmation{})
}

// meet picks the accepting end's device: its user's choice, or else one of the
// dialling end's kind.
func (d *Devices) meet(j *joining) (place, error) {
	o, r := j.setup.Options, j.request
	switch {
	case o.Device != "" && o.Device != softroce.Name:
		return d.findHardware(o, j.path)
	case r.Soft:
		return j.softPlace(true), nil
	}
	at, err := place{}, errors.New("it is set to use the soft device")
	if o.Device == "" {
		at, err = d.findHardware(o, j.path)
	}
	if err != nil && r.Insist {
		return j.softPlace(false), nil
	}
	return at, err
}

func exchange(s *transports.Setup, send, receive any) error {
	if err := s.Send(send); err != nil {
		return err
	}
	return s.Receive(receive)
}

// open makes this end's link and describes it in j.own.
func (j *joining) open(peer Kind, accepting bool) error {
	info, r := j.Hub.Info, j.request
	j.own = side{
		Kind: Kind{info.Soft, info.InfiniBand}, Device: info.Name, Address: info.Address,
		MTU: info.MTU, Backlog: info.Backlog,
	}
	plan, err := j.protocol.Abilities(j.own.Kind, peer).Plan(r.Controller, r.Params, r.Recovery)
	if err != nil {
		return err
	}
	// A port's MTU says nothing of the routers beyond it.
	if path := j.path; info.Address.GID == path.Local.WithZone("") {
		if plan.Telemetry() {
			path.MTU -= roce.TelemetrySize
		}
		j.own.MTU = min(info.MTU, MTUOf(path))
	}
	j.own.Controller, j.own.Recovery = plan.Algorithm.Name, plan.Scheme.Name
	if j.link, err = j.protocol.NewLink(j.Hub, j.Driver.Do); err != nil {
		return err
	}
	j.watch = &watch{socket: j.setup.Socket, fail: j.link.Fail}
	j.Driver.Do(func() {
		var m *mux.Mux
		j.conn, m = j.Driver.NewConn(j.link, mux.Config{Accepting: accepting, Options: j.setup.Options}, func() {
			j.watch.stop()
			j.Release()
		})
		j.own.Offer, err = j.link.Open(m, plan, j.watch.stalled)
	})
	return err
}

func (j *joining) connect(peer side) (err error) {
	switch {
	case peer.InfiniBand != j.own.InfiniBand:
		return fmt.Errorf("of the devices %s and %s, one is on InfiniBand and the other on Ethernet", j.own.Device, peer.Device)
	case peer.MTU < minMTU || peer.MTU != floorPowerOfTwo(peer.MTU):
		return fmt.Errorf("the peer offered an MTU of %d", peer.MTU)
	case j.request.ServiceLevel > 15:
		return fmt.Errorf("the service level must be 0 to 15, not %d", j.request.ServiceLevel)
	}
	// A peer must not aim our packets at a third party. Hardware may have another
	// address than its TCP connection, but has only one port.
	switch {
	case j.translated.IsValid():
		peer.Address = verbs.Address{GID: j.translated.Addr(), UDPPort: j.translated.Port(), Translated: true}
	case peer.Soft:
		peer.Address.GID = j.path.Peer.WithZone("")
	case !peer.InfiniBand:
		peer.Address.UDPPort = verbs.RoCEPort
	}
	window := min(Window(j.own.Backlog), Window(peer.Backlog))
	mtu := min(j.own.MTU, peer.MTU)
	j.conn.SetInfo(transports.Info{
		Transport: j.protocol.Name(), Device: j.own.Device, PeerDevice: peer.Device,
		Controller: j.own.Controller, Recovery: j.own.Recovery, MTU: mtu,
		Local: j.setup.Socket.LocalAddr(), Peer: j.setup.Socket.RemoteAddr(), PeerLimits: j.setup.PeerLimits,
	})
	j.Driver.Do(func() {
		err = j.link.Connect(Agreement{
			Offer: peer.Offer, Address: peer.Address, Kind: peer.Kind,
			Class: verbs.Class{Traffic: j.request.TrafficClass, ServiceLevel: j.request.ServiceLevel},
			Path:  cc.Path{MTU: cc.Bytes(mtu), RTT: j.path.RTT, MaxWindow: window},
		})
	})
	return err
}

// patience is how long to wait for an answer on the data path. A far peer's takes
// a round trip or two however good the path is.
func (j *joining) patience() time.Duration { return max(j.setup.ProbeTimeout, 4*j.path.RTT) }

func (j *joining) probe(ctx context.Context, peer side) error {
	wait := j.patience()
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-j.conn.Probe():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-j.conn.Ended():
		return fmt.Errorf("%w: %w", transports.ErrDeadPath, j.conn.Cause())
	case <-timer.C:
	}
	hint := "check the fabric between them and its MTU"
	switch size := j.conn.Info().MTU + packetOverhead; {
	case j.translated.IsValid():
		hint = fmt.Sprintf("small packets pass through %v, so check that packets of %d bytes do", j.translated, size)
	case !peer.InfiniBand:
		hint = fmt.Sprintf("check that UDP passes between ports %d and %d, untranslated, in packets of %d bytes",
			j.own.Address.UDPPort, peer.Address.UDPPort, size)
	}
	return fmt.Errorf("%w: a probe from %s at %v to %s at %v got no answer in %v; %s",
		transports.ErrDeadPath, j.own.Device, j.own.Address.GID, peer.Device, peer.Address.GID, wait, hint)
}

// finish hands the socket to the new connection, or undoes what was made.
func (j *joining) finish(err error) (transports.Conn, error) {
	j.closeDoor()
	switch {
	case err == nil:
		j.watch.start(j.conn)
		return j.conn, nil
	case j.conn != nil:
		_ = j.conn.Close() // it cannot fail
	case j.Release != nil:
		j.Release()
	}
	return nil, err
}

// MTUOf returns the largest RoCE MTU that a path carries.
func MTUOf(path tcpinfo.Path) int { return floorPowerOfTwo(max(path.MTU-packetOverhead, minMTU)) }

func floorPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }

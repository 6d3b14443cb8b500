package rdma

import (
	"cmp"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A handshake is one end of a connection that is being made.
type handshake struct {
	Lease
	protocol Protocol
	setup    *transports.Setup
	path     tcpinfo.Path
	request  request

	own   side
	plan  Plan
	link  Link
	conn  *driver.Link
	probe *probe
	watch *watch

	// connecting keeps the end of the connection from releasing a device that is in use
	// outside the driver's lock.
	connecting sync.Mutex
	released   bool

	// rail is set once an rc link has connected, and bonded if that is one of several.
	rail   *rail
	bonded *bonded

	binding binding
	// translated is where the peer's device is reached, if that is through translation.
	translated netip.AddrPort
}

func newHandshake(p Protocol, s *transports.Setup) (*handshake, error) {
	h := &handshake{protocol: p, setup: s, path: tcpinfo.Of(s.Socket)}
	if !h.path.Local.IsValid() || !h.path.Peer.IsValid() {
		return nil, fmt.Errorf("%s needs a connection over IP, not %s; choose tcp", p.Name(), s.Socket.LocalAddr().Network())
	}
	return h, nil
}

// open makes this end's link and describes it in h.own.
func (h *handshake) open(peer Kind, accepting bool) error {
	info, r := h.Adapter.Info, h.request
	h.own = side{
		Kind: Kind{info.Soft, info.InfiniBand}, Device: info.Name, Address: info.Address,
		MTU: info.MTU, Backlog: info.Backlog, TrafficClass: info.TrafficClass,
	}
	plan, err := h.protocol.Abilities(h.own.Kind, peer).Plan(r.Controller, r.Params, r.Recovery)
	if err != nil {
		return err
	}
	// A port's MTU says nothing of the routers beyond it.
	if path := h.path; info.Address.GID == path.Local.WithZone("") {
		if plan.Telemetry() {
			path.MTU -= roce.TelemetrySize
		}
		h.own.MTU = min(info.MTU, MTUOf(path))
	}
	h.plan, h.own.Controller, h.own.Recovery = plan, plan.Algorithm.Name, plan.Scheme.Name
	if h.link, err = h.protocol.NewLink(h.Adapter, h.path.RTT, h.Driver.Do); err != nil {
		return err
	}
	h.watch = &watch{socket: h.setup.Socket, timeout: h.setup.Options.PeerTimeout, fail: h.link.Fail}
	h.watch.resumer, _ = h.link.(Resumer)
	h.Driver.Do(func() {
		h.conn = h.Driver.NewLink(h.link, accepting, h.release)
		h.probe = newProbe(h.link, accepting)
		h.link.Attach(h.probe)
		h.own.Offer, err = h.link.Open(plan, Events{Stalled: h.watch.stalled, Broken: h.watch.broken, Closed: h.closed})
	})
	return err
}

func (h *handshake) closed(cause error) {
	h.binding.close()
	h.conn.Closed(cause)
}

func (h *handshake) release() {
	h.watch.stop()
	h.connecting.Lock()
	defer h.connecting.Unlock()
	h.released = true
	if h.rail != nil {
		h.rail.close()
	}
	h.Release()
}

func (h *handshake) connect(peer side) error {
	switch {
	case peer.InfiniBand != h.own.InfiniBand:
		return fmt.Errorf("of the devices %s and %s, one is on InfiniBand and the other on Ethernet", h.own.Device, peer.Device)
	case peer.MTU < minMTU || peer.MTU != floorPowerOfTwo(peer.MTU):
		return fmt.Errorf("the peer offered an MTU of %d", peer.MTU)
	case h.request.ServiceLevel > 15:
		return fmt.Errorf("the service level must be 0 to 15, not %d", h.request.ServiceLevel)
	}
	// A peer must not aim our packets at a third party. Hardware may have another
	// address than its TCP connection, but has only one port.
	switch {
	case h.translated.IsValid():
		peer.Address = verbs.Address{GID: h.translated.Addr(), UDPPort: h.translated.Port(), Translated: true}
	case peer.Soft:
		peer.Address.GID = h.path.Peer.WithZone("")
	case !peer.InfiniBand:
		peer.Address.UDPPort = verbs.RoCEPort
	}
	class := verbs.Class{ServiceLevel: h.request.ServiceLevel}
	var origin string
	class.Traffic, origin = h.trafficClass(peer)
	mtu := min(h.own.MTU, peer.MTU)
	path := cc.Path{MTU: cc.Bytes(mtu), RTT: h.path.RTT, MaxWindow: min(verbs.Window(h.own.Backlog), verbs.Window(peer.Backlog))}
	if h.own.Soft && peer.Soft {
		path.MaxPaced, peer.Address.Token = verbs.MaxPaced, cmp.Or(h.own.Token, ^peer.Token)
		h.Driver.Inspect(func() {
			h.openBinding(peer.Address.Token, netip.AddrPortFrom(peer.Address.GID, peer.Address.UDPPort), nil)
		})
	}
	h.conn.SetInfo(transports.Info{
		Transport: h.protocol.Name(), Device: h.own.Device, PeerDevice: peer.Device,
		Controller: h.own.Controller, Recovery: h.own.Recovery, MTU: mtu, TrafficClass: class.Traffic, ClassOrigin: origin,
	})
	h.connecting.Lock()
	defer h.connecting.Unlock()
	if h.released {
		return h.conn.Cause()
	}
	agreement := Agreement{
		Offer: peer.Offer, Address: peer.Address, Kind: peer.Kind, Class: class,
		Backlog: peer.Backlog, PeerTimeout: h.setup.Options.PeerTimeout, Path: path,
	}
	h.rail = h.newRail(agreement)
	return h.link.Connect(agreement)
}

// trafficClass returns the class of this end's packets, and why.
func (h *handshake) trafficClass(peer side) (uint8, string) {
	switch info := h.Adapter.Info; {
	case h.request.TrafficClass != 0:
		return h.request.TrafficClass, "the client names it"
	case info.Soft && peer.TrafficClass != 0:
		return peer.TrafficClass, "it is that of the peer's RDMA device"
	default:
		return info.TrafficClass, cmp.Or(info.ClassOrigin, "the client names none")
	}
}

// SoftProbeRTTs is how many round trips a probe between soft devices may take. On a narrow path,
// each end in turn must time out and check the path's size.
const SoftProbeRTTs = 40

// patience is how long to wait for an answer on the data path. A far peer's takes
// a round trip or two however good the path is.
func (h *handshake) patience() time.Duration {
	if h.own.Soft {
		return h.setup.ProbeTimeout + SoftProbeRTTs*h.path.RTT
	}
	return max(h.setup.ProbeTimeout, 4*h.path.RTT)
}

// finish hands the socket to the new connection, or undoes what was made.
func (h *handshake) finish(err error) (transports.Link, error) {
	if err == nil && h.bonded != nil {
		err = h.join()
	}
	switch {
	case err == nil:
		h.watch.start(h.conn.Fail, h.pinged)
	case h.conn != nil:
		_ = h.conn.Close() // it cannot fail
	case h.Release != nil:
		h.Release()
	}
	switch {
	case h.bonded != nil:
		return h.leave(err)
	case err != nil:
		return nil, err
	case h.rail == nil:
		return probed{h.conn, h.probe}, nil
	}
	l := railed{probed{h.conn, h.probe}, &accessor{driver: h.Driver, link: h.conn}}
	l.rails[0].Store(h.rail)
	return l, nil
}

package rdma

import (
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

// A joining is one end of a connection that is being made.
type joining struct {
	Lease
	protocol Protocol
	setup    *transports.Setup
	path     tcpinfo.Path
	request  request

	own   side
	link  Link
	conn  *driver.Link
	probe *probe
	watch *watch

	// resolving keeps the end of the connection from releasing a device that is in use
	// outside the driver's lock.
	resolving sync.Mutex
	released  bool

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
	j.watch = &watch{socket: j.setup.Socket, timeout: j.setup.Options.PeerTimeout, fail: j.link.Fail}
	j.Driver.Do(func() {
		j.conn = j.Driver.NewLink(j.link, accepting, j.release)
		j.probe = newProbe(j.link, accepting)
		j.link.Attach(j.probe)
		j.own.Offer, err = j.link.Open(plan, Events{Stalled: j.watch.stalled, Closed: j.conn.Closed})
	})
	return err
}

func (j *joining) release() {
	j.watch.stop()
	j.resolving.Lock()
	defer j.resolving.Unlock()
	j.released = true
	j.Release()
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
	class := verbs.Class{Traffic: j.request.TrafficClass, ServiceLevel: j.request.ServiceLevel}
	if err := j.resolve(peer.Address, class); err != nil {
		return err
	}
	window := min(verbs.Window(j.own.Backlog), verbs.Window(peer.Backlog))
	mtu := min(j.own.MTU, peer.MTU)
	j.conn.SetInfo(transports.Info{
		Transport: j.protocol.Name(), Device: j.own.Device, PeerDevice: peer.Device,
		Controller: j.own.Controller, Recovery: j.own.Recovery, MTU: mtu,
	})
	j.Driver.Do(func() {
		err = j.link.Connect(Agreement{
			Offer: peer.Offer, Address: peer.Address, Kind: peer.Kind, Class: class,
			Path: cc.Path{MTU: cc.Bytes(mtu), RTT: j.path.RTT, MaxWindow: window},
		})
	})
	return err
}

// resolve has the kernel find a NIC's peer, which takes a round trip if it is a new
// neighbour and seconds if it is not there. Connecting does the same, but under the
// driver's lock, where it would hold up every other connection; now it finds the answer.
func (j *joining) resolve(peer verbs.Address, class verbs.Class) error {
	j.resolving.Lock()
	defer j.resolving.Unlock()
	if j.Hub.Info.Soft || j.released {
		return nil
	}
	route, err := j.Hub.Device.NewRoute(peer, class)
	if err != nil {
		return err
	}
	return route.Close()
}

// patience is how long to wait for an answer on the data path. A far peer's takes
// a round trip or two however good the path is.
func (j *joining) patience() time.Duration { return max(j.setup.ProbeTimeout, 4*j.path.RTT) }

// finish hands the socket to the new connection, or undoes what was made.
func (j *joining) finish(err error) (transports.Link, error) {
	j.closeDoor()
	switch {
	case err == nil:
		j.watch.start(j.conn.Fail, j.Driver.Poll)
		return probed{j.conn, j.probe}, nil
	case j.conn != nil:
		_ = j.conn.Close() // it cannot fail
	case j.Release != nil:
		j.Release()
	}
	return nil, err
}

package rdma

import (
	"cmp"
	crand "crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Devices opens devices and shares them among connections. It is public as auto.Devices, whose
// comment describes the fields.
type Devices struct {
	Wire          func(softroce.Wire) softroce.Wire
	Hardware      func() (verbs.Device, error)
	Memlock       int64
	FirstSequence func() uint32
	KeepMapping   time.Duration

	adapters driver.Shared[place, *Adapter]
	// groups have the devices of the connections that have several, and bonds those accepted, by token.
	groups driver.Shared[bool, *group]
	bonds  sync.Map
	// registered is the size of their pools.
	registered atomic.Int64
}

// machine has the devices of the registered transports.
var machine Devices

// A place says which device to open, and which connections share it.
type place struct {
	soft     netip.AddrPort // valid for a soft device
	hardware ibverbs.Port
	// Dialled and accepted connections poll in different ways, and so have
	// separate devices where they can.
	accepting bool
	// A soft device that hears a multicast group has one owner.
	group netip.AddrPort
	owner *byte
}

// findHardware picks a port without opening it. The peer's GID may be unknown.
func (d *Devices) findHardware(o transports.Options, path tcpinfo.Path, peerGID netip.Addr) (place, error) {
	if d.Hardware != nil {
		return place{}, nil
	}
	s := ibverbs.Selector{Device: deviceFor(o.Device, nil), Port: o.Port, GID: ibverbs.AnyGID, Local: path.Local, Peer: path.Peer, PeerGID: peerGID}
	if o.Device == transports.AnyHardware {
		s.Device = ""
	}
	if o.GID != nil {
		s.GID = *o.GID
	}
	port, err := ibverbs.Choose(s)
	return place{hardware: port}, err
}

// softPlace is where a soft device listens. Hardware sends only to port 4791.
func softPlace(path tcpinfo.Path, peerIsSoft bool) place {
	if peerIsSoft {
		return place{soft: netip.AddrPortFrom(path.Local, 0)}
	}
	return place{soft: netip.AddrPortFrom(path.Local, verbs.RoCEPort)}
}

// softPlace is the same, with the user's choice of port.
func (h *handshake) softPlace(peerIsSoft bool) place {
	if port := h.setup.Options.UDPPort; port != 0 && peerIsSoft {
		return place{soft: netip.AddrPortFrom(h.path.Local, uint16(port))}
	}
	return softPlace(h.path, peerIsSoft)
}

// acquire opens the device once for each poller, up to so many, and then shares the
// one that has the fewest users.
func (d *Devices) acquire(p place, accepting bool, pollers int) (Lease, error) {
	switch {
	case p.soft.Port() != 0:
		// The kernel would not know which of several sockets a packet is for.
		accepting, pollers = false, 1
	case !p.soft.IsValid():
		pollers = int(min(int64(pollers), d.memlock()/pollerMemlock))
	}
	p.accepting = accepting
	for {
		drv, adapter, release, err := d.adapters.Spread(p, pollers, func() (*Adapter, error) { return d.open(p) })
		if err != nil || !adapter.failed.Load() {
			return Lease{adapter, drv, release}, err
		}
		d.adapters.Retire(p, drv)
		release()
	}
}

func (d *Devices) open(p place) (*Adapter, error) {
	var device verbs.Device
	var err error
	switch {
	case p.soft.IsValid():
		device, err = d.openSoft(p.soft, p.group)
	case d.Hardware != nil:
		device, err = d.Hardware()
	default:
		device, err = ibverbs.Open(p.hardware)
	}
	if err != nil {
		return nil, err
	}
	adapter := NewAdapter(device, d.memlock())
	adapter.background, adapter.Memory.registered, adapter.Memory.realTime = adapter.pending.Go, &d.registered, true
	if !adapter.Info.Soft {
		adapter.Memory.watchArenas()
	}
	if d.FirstSequence != nil {
		adapter.FirstSequence = d.FirstSequence
	}
	return adapter, nil
}

// memlock is how many bytes the process may register.
func (d *Devices) memlock() int64 {
	if d.Hardware != nil {
		return cmp.Or(d.Memlock, math.MaxInt64)
	}
	if limit, unlimited := ibverbs.MemlockLimit(); !unlimited {
		return max(limit, 1)
	}
	return math.MaxInt64
}

// Random returns a number that a stranger cannot guess.
func Random() uint32 {
	var b [4]byte
	_, _ = crand.Read(b[:]) // it never fails
	return binary.LittleEndian.Uint32(b[:])
}

func (d *Devices) openSoft(addr, group netip.AddrPort) (verbs.Device, error) {
	listen := softroce.Listen
	if group.IsValid() {
		listen = func(addr netip.AddrPort) (softroce.Wire, error) { return softroce.ListenGroup(addr.Addr(), group) }
	}
	wire, err := listen(addr)
	if err != nil {
		if addr.Port() == verbs.RoCEPort {
			err = fmt.Errorf("%w; the soft device needs that port to talk to an RDMA device, so use one kind at both ends", err)
		}
		return nil, err
	}
	if path := os.Getenv("VERBATIM_PCAP"); path != "" {
		captured, err := softroce.Capture(wire, path)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("VERBATIM_PCAP: %w", err), wire.Close())
		}
		wire = captured
	}
	if d.Wire != nil {
		wire = d.Wire(wire)
	}
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // it never fails
	return softroce.New(wire, rand.NewChaCha8(seed)), nil
}

package sim

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// priorityClass is the TOS byte of expedited forwarding, which switches serve from
// their control queues.
const priorityClass = 46 << 2

// A wire is a host of the fabric as a [simhost.Wire].
type wire struct {
	world   *world
	address fabric.Address
	host    *fabric.Host
	engine  *simhost.Host
	// arrived is the packet to receive.
	arrived *fabric.Packet
}

func (w *wire) Addr() netip.AddrPort { return addrOf(w.address, udpPort) }
func (w *wire) Idle() bool           { return w.host.Idle() }
func (w *wire) Backlog() cc.Bytes    { return 2 * w.world.cfg.Window }
func (*wire) MaxSegments() int       { return 1 }
func (*wire) Descriptors() []int     { return nil }
func (*wire) Deadline() cc.Time      { return cc.Never }
func (*wire) Close() error           { return nil }

func (w *wire) Send(_ cc.Time, b *softroce.Batch) error {
	p := w.host.NewPacket(b.Size)
	p.Data = b.Join(p.Data)
	p.To, p.SourcePort, p.Class = addressOf(b.To), udpPort+uint16(b.Path), b.Class
	switch {
	case b.To == groupAddr:
		p.To = w.world.group
	case b.Class>>2 == priorityClass>>2:
		p.Control = true
	default:
		p.Control = w.engine.IsControl(p.Data)
	}
	p.Telemetry = simhost.WantsTelemetry(p.Data)
	w.host.Send(p)
	return nil
}

func (w *wire) Receive(cc.Time) (softroce.Datagrams, bool) {
	p := w.arrived
	if p == nil {
		return softroce.Datagrams{}, false
	}
	w.arrived = nil
	d := softroce.Datagrams{From: addrOf(p.From, p.SourcePort), Class: p.Class, Data: p.Data, Segment: len(p.Data)}
	if p.To < 0 {
		d.To = groupAddr
	}
	return d, true
}

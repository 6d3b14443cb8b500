package sim

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// priorityClass is the TOS byte of expedited forwarding, which switches serve from
// their control queues.
const priorityClass = 46 << 2

// A wire is a host of the fabric as a [softroce.Wire].
type wire struct {
	world   *world
	address fabric.Address
	host    *fabric.Host
	timing  flow.Timing
	// arrived is the packet to receive.
	arrived *fabric.Packet
	// datagrams says that the host sends on UD. An acknowledgement looks like data there,
	// and is told from it by leaving while no data may.
	datagrams bool
}

var (
	_ softroce.Wire = (*wire)(nil)
	_ flow.Timed    = (*wire)(nil)
)

func (w *wire) Addr() netip.AddrPort { return addrOf(w.address, udpPort) }
func (w *wire) Timing() *flow.Timing { return &w.timing }
func (w *wire) Backlog() cc.Bytes    { return 2 * w.world.cfg.Window }
func (*wire) MaxSegments() int       { return 1 }
func (*wire) Descriptors() []int     { return nil }
func (*wire) Deadline() cc.Time      { return cc.Never }
func (*wire) Close() error           { return nil }

func (w *wire) Send(_ cc.Time, b *softroce.Batch) error {
	p := w.host.NewPacket(b.Size)
	p.Data = b.Join(p.Data)
	p.To, p.SourcePort, p.Class = addressOf(b.To), udpPort+uint16(b.Path), b.Class
	switch opcode := roce.Opcode(p.Data[0]); {
	case b.To == groupAddr:
		p.To = w.world.group
	case b.Class>>2 == priorityClass>>2:
		p.Control = true
	case opcode == roce.UDSendOnly:
		p.Control = w.timing.Burst == 0
	default:
		p.Control = !opcode.IsSend() && !(opcode ^ roce.Extended).IsSend()
	}
	p.Telemetry = roce.Telemetry(p.Data) != nil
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

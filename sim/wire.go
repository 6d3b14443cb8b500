package sim

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Switches serve the TOS byte of expedited forwarding from their control queues, and that
// of class selector 1 as speculative.
const (
	priorityClass    = 46 << 2
	speculativeClass = 8 << 2
)

// Hosts are 10.0.0.0 and on, and all listen on one UDP port.
const udpPort = 49152

var groupAddr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 0, 0, 1}), udpPort)

func addrOf(a fabric.Address, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(a >> 16), byte(a >> 8), byte(a)}), port)
}

func addressOf(addr netip.AddrPort) fabric.Address {
	ip := addr.Addr().As4()
	return fabric.Address(ip[1])<<16 | fabric.Address(ip[2])<<8 | fabric.Address(ip[3])
}

// A wire is a host of the fabric as a [simhost.Wire]. Packets cross the fabric without their
// payloads, which are zeros, and with their connections' source ports. Engines see neither change.
type wire struct {
	model   *packets
	shard   *shard
	host    *fabric.Host
	engine  *simhost.Host
	address fabric.Address
	// arrived is the packet to receive.
	arrived *fabric.Packet
}

func (w *wire) Addr() netip.AddrPort { return addrOf(w.address, udpPort) }
func (w *wire) Idle() bool           { return w.host.Idle() }
func (w *wire) Backlog() cc.Bytes    { return 2 * w.model.w.cfg.Window }
func (*wire) MaxSegments() int       { return 1 }
func (*wire) Descriptors() []int     { return nil }
func (*wire) Deadline() cc.Time      { return cc.Never }
func (*wire) Close() error           { return nil }

func (w *wire) Send(_ cc.Time, b *softroce.Batch) error {
	datagram := b.Pieces[0]
	if len(b.Pieces) > 1 {
		w.shard.sending = b.Join(w.shard.sending[:0])
		datagram = w.shard.sending
	}
	p := w.newPacket(addressOf(b.To), datagram)
	p.SourcePort, p.Path, p.Class = w.engine.SourcePort(datagram)+uint16(b.Path), b.Path, b.Class
	switch {
	case b.To == groupAddr:
		p.To = w.model.group
	case b.Class>>2 == speculativeClass>>2:
		p.Service = fabric.Speculative
	case b.Class>>2 == priorityClass>>2, w.engine.IsControl(datagram):
		p.Service = fabric.Control
	}
	w.host.Send(p)
	return nil
}

func (w *wire) newPacket(to fabric.Address, datagram []byte) *fabric.Packet {
	p := w.host.NewPacket()
	p.To, p.Size, p.Data = to, int32(len(datagram)), simhost.Shorten(p.Data, datagram)
	return p
}

// restore returns a packet's datagram, which lasts until the shard's next.
func (w *wire) restore(p *fabric.Packet) []byte {
	return simhost.Restore(w.shard.receiving, p.Data, int(p.Size))
}

func (w *wire) Receive(cc.Time) (softroce.Datagrams, bool) {
	p := w.arrived
	if p == nil {
		return softroce.Datagrams{}, false
	}
	w.arrived = nil
	d := softroce.Datagrams{From: addrOf(p.From, udpPort+uint16(p.Path)), Class: p.Class, Data: w.restore(p), Segment: int(p.Size)}
	if p.To < 0 {
		d.To = groupAddr
	}
	return d, true
}

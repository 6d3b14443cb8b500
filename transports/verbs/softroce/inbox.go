package softroce

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// One Receive stops at either bound, so that acknowledgements and small
// messages do not wait behind a long burst.
const (
	receivePackets = 64
	receiveBytes   = 96 << 10
)

// An inbox holds what checking packets needs.
type inbox struct {
	own      netip.AddrPort
	envelope roce.Envelope
	icrc     roce.ICRC
	counters Counters
	// busy says that the last Receive found traffic.
	busy bool

	reassembly reassembly
}

// A packet has passed the checks that all packets share.
type packet struct {
	roce.BTH
	body  []byte // what follows the BTH
	raw   []byte
	class uint8
}

func (p *packet) marked() bool { return p.class&ecnMask == CongestionExperienced }

// Receive implements [verbs.Device].
func (d *Device) Receive(now cc.Time) bool {
	wasBusy := d.in.busy
	d.in.busy = false
	for packets, bytes := 0, 0; packets < receivePackets && bytes < receiveBytes; {
		got, ok := d.wire.Receive(now)
		if !ok {
			break
		}
		d.in.busy = true
		d.in.envelope = roce.Envelope{Source: got.From, Destination: got.destination(d.in.own)}
		bytes += len(got.Data)
		for data := got.Data; ; d.in.envelope.ID++ {
			n := min(len(data), max(got.Segment, 1))
			d.admit(now, data[:n], got.Class, got.To.IsValid())
			packets++
			data = data[n:]
			if len(data) == 0 {
				break
			}
		}
		if !wasBusy {
			break // a packet after a silence is usually alone: do not make it wait
		}
	}
	return d.in.busy
}

// admit checks one packet and hands it to its queue pair.
func (d *Device) admit(now cc.Time, raw []byte, class uint8, multicast bool) {
	in := &d.in
	header, body, err := roce.Parse(raw)
	if err != nil || len(raw) > largestPacket {
		in.counters.Malformed++
		return
	}
	qp := d.addressee(&header, multicast)
	if qp == nil || !qp.hears(in.envelope.Source) {
		if multicast || !d.admitBinding(now, header.Opcode, raw, body) {
			in.counters.Stray++
		}
		return
	}
	if header.Trimmed {
		body = raw[roce.BTHSize:]
	} else {
		id, ok := in.icrc.Check(&in.envelope, raw)
		if !ok || qp.rc != nil && qp.rc.softPeer && id >= maxSegments {
			in.counters.Corrupt++
			return
		}
		in.envelope.ID = id
	}
	p := packet{header, body, raw, class}
	var ok bool
	switch {
	case header.Opcode == roce.PacketFragment:
		ok = d.admitFragment(now, &p)
	case qp.rc != nil:
		ok = qp.rc.receive(now, &p)
	default:
		ok = qp.receiveDatagram(now, &p)
	}
	if !ok {
		in.counters.Malformed++
	}
}

// addressee returns the queue pair that a packet is for, or nil.
func (d *Device) addressee(h *roce.BTH, multicast bool) *queuePair {
	switch {
	case !multicast:
		return d.qps.Get(verbs.QPN(h.DestQP))
	case h.DestQP == multicastQPN && h.Opcode == roce.UDSendOnly:
		return d.attached
	}
	return nil
}

package softroce

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// A KnockHandler takes a knock or an answer to one, and reports whether it was expected.
type KnockHandler func(now cc.Time, from netip.AddrPort, op roce.Opcode, k roce.Knock) bool

// HandleKnocks has Receive call f, which may call Knock.
func (d *Device) HandleKnocks(f KnockHandler) { d.knocked = f }

// Knock sends a roce.KnockRequest or a roce.KnockAnswer at once.
func (d *Device) Knock(now cc.Time, to netip.AddrPort, op roce.Opcode, k roce.Knock) {
	if to.Addr().Is4() == d.in.own.Addr().Is4() {
		headers := k.Append(d.out.begin(roce.BTH{Opcode: op}, 0))
		d.out.add(now, &route{to: to, class: ect0, translated: true}, headers, nil, 0, 0)
		d.out.flush(now)
	}
}

// admitKnock reports whether a packet for no queue pair was an expected knock.
func (d *Device) admitKnock(now cc.Time, op roce.Opcode, raw, body []byte) bool {
	if op != roce.KnockRequest && op != roce.KnockAnswer || len(body) != roce.KnockSize || d.knocked == nil {
		return false
	}
	_, ok := d.in.icrc.Check(&d.in.envelope, raw)
	return ok && d.knocked(now, d.in.envelope.Source, op, roce.ParseKnock(body))
}

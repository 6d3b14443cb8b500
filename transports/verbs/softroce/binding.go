package softroce

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// A Binding is a request or a response by which two devices find each other through NAT, as
// in STUN. The zero Binding only keeps a mapping open.
type Binding struct {
	Response bool
	// Token names a set-up. Proof, in a response, shows that it reached the asker.
	Token, Proof uint64
}

// HandleBindings has Receive call f, which reports whether it expected b, and may call SendBinding.
func (d *Device) HandleBindings(f func(now cc.Time, from netip.AddrPort, b Binding) bool) {
	d.onBinding = f
}

// SendBinding sends b at once.
func (d *Device) SendBinding(now cc.Time, to netip.AddrPort, b Binding) {
	if to.Addr().Is4() != d.in.own.Addr().Is4() {
		return
	}
	op := roce.BindingRequest
	if b.Response {
		op = roce.BindingResponse
	}
	headers := roce.Binding{Token: b.Token, Proof: b.Proof}.Append(d.out.begin(roce.BTH{Opcode: op}, 0))
	d.out.add(now, &route{to: to, class: ect0, translated: true}, headers, nil, 0, 0)
	d.out.flush(now)
}

// admitBinding reports whether a packet for no queue pair was an expected binding.
func (d *Device) admitBinding(now cc.Time, op roce.Opcode, raw, body []byte) bool {
	if op != roce.BindingRequest && op != roce.BindingResponse || len(body) != roce.BindingSize || d.onBinding == nil {
		return false
	}
	_, ok := d.in.icrc.Check(&d.in.envelope, raw)
	b := roce.ParseBinding(body)
	return ok && d.onBinding(now, d.in.envelope.Source, Binding{op == roce.BindingResponse, b.Token, b.Proof})
}

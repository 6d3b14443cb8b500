package rdma

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A silentWire keeps the answers that it is given, and sends nothing.
type silentWire struct {
	softroce.Wire // nil
	answers       map[uint64]netip.AddrPort
	// next, if it has data, is received once.
	next softroce.Datagrams
}

func (*silentWire) Addr() netip.AddrPort { return netip.MustParseAddrPort("192.0.2.1:1") }
func (*silentWire) Backlog() cc.Bytes    { return 0 }
func (*silentWire) Descriptors() []int   { return nil }
func (*silentWire) Deadline() cc.Time    { return cc.Never }
func (*silentWire) Close() error         { return nil }

func (w *silentWire) Receive(cc.Time) (d softroce.Datagrams, ok bool) {
	d, w.next = w.next, d
	return d, len(d.Data) > 0
}

func (w *silentWire) Send(_ cc.Time, b *softroce.Batch) error {
	w.answers[roce.ParseBinding(b.Join(nil)[roce.BTHSize:]).Proof] = b.To
	return nil
}

func TestOnlyAProofAdmitsAnAddress(t *testing.T) {
	wire := &silentWire{answers: map[uint64]netip.AddrPort{}}
	adapter := NewAdapter(softroce.New(wire, rand.NewPCG(1, 1)), 0)
	d, err := driver.New(adapter)
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	const token = 7
	h := &handshake{Lease: Lease{Adapter: adapter, Driver: d}}
	h.openBinding(&binding{bindingKey: bindingKey{token: token}, answered: map[uint64]netip.AddrPort{}})
	request := func(port int, token uint64) {
		from := netip.AddrPortFrom(netip.MustParseAddr("192.0.2.2"), uint16(port))
		d.Inspect(func() { adapter.onBinding(0, from, softroce.Binding{Token: token}) })
	}
	request(1, 0)
	request(1, token+1)
	if len(wire.answers) > 0 {
		t.Errorf("a stranger was answered: %v", wire.answers)
	}
	for port := range 3 * maxAnswers {
		request(1+port, token)
	}
	if len(wire.answers) != maxAnswers {
		t.Errorf("one set-up sent %d answers", len(wire.answers))
	}
	for proof, to := range wire.answers {
		if err := h.admit(side{Proof: proof}); err != nil || h.translated != to {
			t.Errorf("the proof that went to %v admitted %v: %v", to, h.translated, err)
		}
	}
	for _, guess := range []uint64{0, token} {
		if h.admit(side{Proof: guess}) == nil {
			t.Errorf("the guess %d admitted %v", guess, h.translated)
		}
	}
	h.closeBinding()
	if len(adapter.bindings) > 0 {
		t.Error("the binding outlived its set-up")
	}
}

// FuzzBindings sends packets to an adapter that has a binding of each kind open. A packet is a byte
// that picks its source, and then all that precedes the ICRC, which is put right.
func FuzzBindings(f *testing.F) {
	const invited, dialled, step = 7, 9, 1 + roce.BTHSize + roce.BindingSize
	packet := func(source byte, op roce.Opcode, k roce.Binding) []byte {
		return k.Append(roce.BTH{Opcode: op}.Append([]byte{source}))
	}
	f.Add(bytes.Repeat(packet(3, roce.BindingRequest, roce.Binding{Token: invited}), maxAnswers+1))
	f.Add(append(packet(0, roce.BindingRequest, roce.Binding{}), packet(1, roce.BindingRequest, roce.Binding{Token: dialled})...))
	f.Add(append(packet(2, roce.BindingResponse, roce.Binding{Token: dialled, Proof: 5}), packet(1, roce.BindingResponse, roce.Binding{Token: invited})...))
	f.Add(bytes.Repeat(packet(1, roce.BindingResponse, roce.Binding{Token: dialled, Proof: 5}), 2))
	address := func(source byte) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, source >> 4}), uint16(source&15))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		wire := &silentWire{answers: map[uint64]netip.AddrPort{}}
		adapter := NewAdapter(softroce.New(wire, rand.NewPCG(1, 1)), 0)
		defer adapter.Close()
		accepting := &binding{bindingKey: bindingKey{token: invited}, answered: map[uint64]netip.AddrPort{}}
		dialling := &binding{bindingKey: bindingKey{dialled, address(1)}, proofs: make(chan uint64, 1)}
		adapter.bindings[accepting.bindingKey], adapter.bindings[dialling.bindingKey] = accepting, dialling
		for ; len(script) >= step; script = script[step:] {
			from, raw := address(script[0]), append(bytes.Clone(script[1:step]), make([]byte, roce.ICRCSize)...)
			op, k := roce.Opcode(raw[0]), roce.ParseBinding(raw[roce.BTHSize:])
			new(roce.ICRC).Seal(&roce.Envelope{Source: from, Destination: wire.Addr()}, raw)
			answers, proofs := len(wire.answers), len(dialling.proofs)
			wire.next = softroce.Datagrams{From: from, Data: raw, Segment: len(raw)}
			adapter.Receive(0)
			if len(wire.answers) > answers && (op != roce.BindingRequest || k.Token != invited || answers == maxAnswers) {
				t.Fatalf("%x was given answer number %d", raw, answers+1)
			}
			if len(dialling.proofs) > proofs && (op != roce.BindingResponse || k.Token != dialled || from != dialling.at) {
				t.Fatalf("%x from %v was taken for a proof", raw, from)
			}
		}
		if !maps.Equal(wire.answers, accepting.answered) {
			t.Errorf("proofs went to %v, and would admit %v", wire.answers, accepting.answered)
		}
	})
}

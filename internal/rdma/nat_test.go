package rdma

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A silentWire keeps the answers that it is given, and sends nothing.
type silentWire struct {
	softroce.Wire // nil
	answers       map[uint64]netip.AddrPort
}

func (*silentWire) Addr() netip.AddrPort { return netip.MustParseAddrPort("192.0.2.1:1") }
func (*silentWire) Backlog() cc.Bytes    { return 0 }
func (*silentWire) Descriptors() []int   { return nil }
func (*silentWire) Deadline() cc.Time    { return cc.Never }
func (*silentWire) Close() error         { return nil }

func (*silentWire) Receive(cc.Time) (softroce.Datagrams, bool) { return softroce.Datagrams{}, false }

func (w *silentWire) Send(_ cc.Time, b *softroce.Batch) error {
	w.answers[roce.ParseKnock(b.Join(nil)[roce.BTHSize:]).Proof] = b.To
	return nil
}

func TestOnlyAProofAdmitsAnAddress(t *testing.T) {
	wire := &silentWire{answers: map[uint64]netip.AddrPort{}}
	hub := NewHub(softroce.New(wire, rand.NewPCG(1, 1)), 0)
	d, err := driver.New(hub)
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	const token = 7
	j := &joining{Lease: Lease{Hub: hub, Driver: d}}
	j.openDoor(&door{doorName: doorName{token: token}, answered: map[uint64]netip.AddrPort{}})
	knock := func(port int, token uint64) {
		from := netip.AddrPortFrom(netip.MustParseAddr("192.0.2.2"), uint16(port))
		d.Inspect(func() { hub.knocked(0, from, roce.KnockRequest, roce.Knock{Token: token}) })
	}
	knock(1, 0)
	if knock(1, token+1); len(wire.answers) > 0 {
		t.Errorf("a stranger was answered: %v", wire.answers)
	}
	for port := range 3 * maxAnswers {
		knock(1+port, token)
	}
	if len(wire.answers) != maxAnswers {
		t.Errorf("one set-up sent %d answers", len(wire.answers))
	}
	for proof, to := range wire.answers {
		if err := j.admit(side{Proof: proof}); err != nil || j.translated != to {
			t.Errorf("the proof that went to %v admitted %v: %v", to, j.translated, err)
		}
	}
	for _, guess := range []uint64{0, token} {
		if j.admit(side{Proof: guess}) == nil {
			t.Errorf("the guess %d admitted %v", guess, j.translated)
		}
	}
	if j.closeDoor(); len(hub.doors) > 0 {
		t.Error("the door outlived its set-up")
	}
}

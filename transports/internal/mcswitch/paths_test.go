package mcswitch

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/internal/switchpath"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Each path of the graph is taken, so the graph and the code cannot drift apart.
func TestEveryPathIsRecovered(t *testing.T) {
	s := newStage(t)
	counts := make(map[string]uint64)
	expect := func(want ...string) {
		t.Helper()
		var got []string
		for _, p := range s.engine.Paths() {
			if name := strings.Join(p.Steps, " > "); p.Packets > counts[name] {
				got, counts[name] = append(got, name), p.Packets
			}
		}
		for _, end := range want {
			if len(got) != len(want) || !slices.ContainsFunc(got, func(name string) bool { return strings.HasSuffix(name, end) }) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
	packet := func(h roce.BTH, body []byte) []byte { return append(append(h.Append(nil), body...), 0, 0, 0, 0) }
	data := func(n uint64) []byte { return packet(roce.BTH{Opcode: roce.SendOnly, PSN: firstPSN.Add(n)}, nil) }
	unsealed := func(actor int, raw []byte) {
		_ = s.hosts[actor].Send(0, &softroce.Batch{To: s.ports[0].Address, Pieces: [][]byte{raw}, Segment: len(raw), Size: len(raw)})
		s.network.Advance(s.network.Now())
		s.engine.Receive(s.network.Now())
	}

	unsealed(0, []byte{1, 2, 3})
	expect("malformed or too large > dropped")
	trimmed, _ := roce.Trim(packet(roce.BTH{Opcode: roce.SendOnly, Trimmable: true}, make([]byte, 100)))
	unsealed(0, trimmed)
	expect("trimmed on its way > dropped")
	unsealed(0, data(0))
	expect("no route has its queue pair > dropped")
	s.inject(1, 0, data(0))
	expect("another address than the route's > dropped")
	unsealed(0, packet(roce.BTH{Opcode: roce.SendOnly, DestQP: uint32(s.ports[0].QP)}, nil))
	expect("wrong checksum > dropped")
	s.inject(1, 1, data(0))
	expect("does not take > dropped")
	s.inject(0, 0, data(1<<20))
	expect("too far from what is acknowledged > dropped")
	s.play("a ack 0 >")
	expect("never sent > dropped")
	s.play("s send 0 > a b c")
	expect("new > the receiver lacks it > accepted")
	s.play("a ack 0 >")
	expect("acknowledgement > accepted")
	s.play("s send 0 > b c")
	expect("resent > the receiver has it > not copied", "resent > the receiver lacks it > accepted")
	s.inject(1, 1, packet(roce.BTH{Opcode: roce.Acknowledge}, roce.AETH{Syndrome: 0x40}.Append(nil)))
	expect("neither ACK nor NAK > dropped")
	s.play("a cnp 0 > cnp\nb cnp 0 >")
	expect("congestion notification > accepted", "more congested > not copied")
	for n := range uint64(firstUnanswered) {
		s.inject(0, 0, data(1+n))
	}
	expect("new > the receiver lacks it > accepted", "new > the receiver lacks it > the receiver has answered too little > dropped")
	s.inject(0, 0, data(1))
	expect("resent > the receiver lacks it > accepted", "resent > the receiver lacks it > the receiver has answered too little > dropped")
	if p := s.engine.Paths()[0]; p.From != s.hosts[0].Addr() || p.To != s.hosts[1].Addr() {
		t.Errorf("the commonest path is %+v", p)
	}

	terms := aggregate.Terms{Job: 7, Slots: 1, Piece: 64}
	piece := func(typ reduce.Type) []byte {
		w := aggregate.NewWorker(terms, 0, 1)
		w.Start(make([]byte, 8), typ, reduce.Sum)
		return w.Poll(0)
	}
	unsealed(0, piece(reduce.Float32))
	expect("of no job > dropped")
	s.engine.OpenJob(terms, []netip.Addr{s.hosts[0].Addr().Addr(), s.hosts[1].Addr().Addr()}, netip.AddrPort{}, aggregate.Root)
	unsealed(2, piece(reduce.Float32))
	expect("not enrolled > dropped")
	unsealed(0, piece(reduce.Float32))
	expect("from a member of the job > accepted")
	unsealed(0, piece(reduce.Float64))
	expect("its slot has another piece > dropped")

	if all := switchpath.Graph().Paths(); float64(len(counts)) != all || !switchpath.Chosen().Complete() {
		t.Errorf("%d paths were taken, of %v", len(counts), all)
	}
}

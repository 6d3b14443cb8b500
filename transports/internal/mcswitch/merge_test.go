package mcswitch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A stage is a switch between a sender, s, and the receivers a, b and c, all of which
// a script plays. Its packet 3 has PSN 0.
type stage struct {
	t       testing.TB
	network *vnet.Network
	engine  *Switch
	route   *Route
	hosts   [4]*vnet.Host
	ports   []Endpoint
}

const (
	actors   = "sabc"
	firstPSN = roce.PSN(1<<24 - 3)
	slowRNR  = roce.Syndrome(0x34)
)

var verdicts = map[string]roce.Syndrome{"ack": roce.ACK, "nak": roce.NAKSequence, "rnr": roce.RNR, "slow": slowRNR, "bad": roce.NAKInvalidRequest}

func newStage(t testing.TB) *stage {
	s := &stage{t: t, network: vnet.New(1)}
	s.engine = New(s.network.AddHost(vnet.Link{}), rand.NewPCG(1, 2))
	var peers []Endpoint
	for i := range s.hosts {
		s.hosts[i] = s.network.AddHost(vnet.Link{})
		peers = append(peers, Endpoint{s.hosts[i].Addr(), verbs.QPN(100 + i)})
	}
	s.route = s.engine.Open(3)
	root, leaves := s.route.Ports()
	s.ports = append([]Endpoint{root}, leaves...)
	if err := s.route.Connect(peers[0], peers[1:], firstPSN); err != nil {
		t.Fatal(err)
	}
	return s
}

// inject has an actor send raw to a port, with a good ICRC, and returns what comes out.
func (s *stage) inject(actor, port int, raw []byte) string {
	host, to := s.hosts[actor], s.ports[port]
	raw[5], raw[6], raw[7] = byte(to.QP>>16), byte(to.QP>>8), byte(to.QP)
	new(roce.ICRC).Seal(&roce.Envelope{Source: host.Addr(), Destination: to.Address}, raw)
	if err := host.Send(0, &softroce.Batch{To: to.Address, Pieces: [][]byte{raw}, Segment: len(raw), Size: len(raw)}); err != nil {
		s.t.Fatal(err)
	}
	s.network.Advance(s.network.Now())
	s.engine.Receive(s.network.Now())
	s.network.Advance(s.network.Now())

	var out []string
	for i, host := range s.hosts {
		for d, ok := host.Receive(0); ok; d, ok = host.Receive(0) {
			h, body, err := roce.Parse(d.Data)
			if _, intact := new(roce.ICRC).Check(&roce.Envelope{Source: d.From, Destination: host.Addr()}, d.Data); err != nil || !intact || h.DestQP != uint32(100+i) {
				s.t.Fatalf("%c got a bad packet: %x", actors[i], d.Data)
			}
			out = append(out, describe(i, h, body))
		}
	}
	return strings.Join(out, " ")
}

func describe(to int, h roce.BTH, body []byte) string {
	switch h.Opcode {
	case roce.CNP:
		return "cnp"
	case roce.Acknowledge:
		for name, syndrome := range verdicts {
			if roce.ParseAETH(body).Syndrome == syndrome {
				return fmt.Sprint(name, " ", h.PSN.Sub(firstPSN))
			}
		}
	}
	return actors[to : to+1]
}

// play runs lines of the form "ACTOR WHAT NUMBER > WHAT COMES OUT".
func (s *stage) play(script string) {
	s.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		step, want, _ := strings.Cut(line, ">")
		var actor, what string
		var n int
		if _, err := fmt.Sscan(step, &actor, &what, &n); err != nil {
			s.t.Fatalf("%q: %v", line, err)
		}
		h := roce.BTH{Opcode: roce.SendOnly, PSN: firstPSN.Add(uint64(n))}
		var body []byte
		switch what {
		case "wait":
			s.network.Advance(s.network.Now().Add(time.Duration(n) * time.Millisecond))
			continue
		case "cnp":
			h.Opcode, body = roce.CNP, make([]byte, roce.CNPSize)
		case "send":
		default:
			h.Opcode, body = roce.Acknowledge, roce.AETH{Syndrome: verdicts[what]}.Append(nil)
		}
		i := strings.Index(actors, actor)
		if got := s.inject(i, i, append(append(h.Append(nil), body...), 0, 0, 0, 0)); got != strings.TrimSpace(want) {
			s.t.Errorf("%s gave %q, want %q", strings.TrimSpace(step), got, strings.TrimSpace(want))
		}
	}
}

func TestMerging(t *testing.T) {
	for name, script := range map[string]string{
		"the lowest ACK passes": `
			a ack 5 >
			b ack 2 >
			c ack 4 > ack 2
			b ack 1 >
			b ack 5 > ack 4
			c ack 5 > ack 5`,
		"a NAK waits until all have what precedes it": `
			a nak 4 >
			b ack 5 >
			c ack 2 > ack 2
			c ack 3 > nak 4`,
		"a later NAK does not acknowledge an earlier loss": `
			a nak 4 >
			b nak 2 >
			c ack 5 > nak 2
			s send 2 > b
			s send 3 > b
			b ack 3 > nak 4
			s send 4 > a b`,
		"a resend for one serves another": `
			a nak 4 >
			b nak 2 >
			c ack 5 > nak 2
			s send 2 > b
			s send 3 > b
			s send 4 > a b
			b ack 4 > ack 3
			a ack 4 > ack 4`,
		"one loss is reported once, and again if its repair is lost": `
			b ack 2 >
			c ack 2 >
			a nak 3 > nak 3
			b nak 3 >
			s send 4 > a b c
			c nak 3 > nak 3`,
		"RNR is held like a NAK, and the longest wait wins": `
			a rnr 3 >
			b slow 3 >
			c nak 3 > slow 3
			a rnr 3 >
			s send 3 > a b c
			a rnr 3 > rnr 3
			b slow 3 > slow 3`,
		"RNR follows a NAK of the same packet": `
			b ack 2 >
			c ack 2 >
			a nak 3 > nak 3
			b rnr 3 > rnr 3`,
		"a fatal NAK outlasts resends": `
			a bad 3 >
			s send 3 > a b c
			b ack 5 >
			c ack 5 > bad 3`,
		"the switch repeats an ACK that the sender missed": `
			a ack 5 >
			b ack 5 >
			c ack 5 > ack 5
			s send 5 > ack 5`,
		"what was never sent cannot be acknowledged": `
			a ack 5 >
			b ack 5 >
			c ack 6 >
			s send 70000 >`,
		"a PSN from half-way round is neither old nor new": `
			s send 8388608 >
			a ack 6 >
			b ack 6 >
			c ack 6 >
			a ack 5 >
			b ack 5 >
			c ack 5 > ack 5`,
		"CNPs pass from the most congested": `
			a cnp 0 > cnp
			a cnp 0 > cnp
			b cnp 0 >
			b cnp 0 >
			b cnp 0 > cnp
			c cnp 0 >
			s wait 3 >
			c cnp 0 > cnp`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			for n := range 6 {
				s.play(fmt.Sprint("s send ", n, " > a b c"))
			}
			s.play(script)
		})
	}
}

func TestAnAddressThatNeverAnswersIsLeftAlone(t *testing.T) {
	s := newStage(t)
	s.play("s send 0 > a b c\na ack 0 >\nb ack 0 >")
	for range firstUnanswered - 1 {
		s.play("s send 1 > a b c")
	}
	s.play("s send 1 > a b")
}

func TestStrangersAreDropped(t *testing.T) {
	s := newStage(t)
	send := func() []byte { return append(roce.BTH{Opcode: roce.SendOnly, PSN: firstPSN}.Append(nil), 0, 0, 0, 0) }
	if got := s.inject(1, 0, send()) + s.inject(1, 1, send()); got != "" {
		t.Errorf("a receiver's SENDs went to %s", got)
	}
	s.route.Close()
	if got := s.inject(0, 0, send()); got != "" || s.engine.Counters().Dropped != 3 {
		t.Errorf("a closed route sent to %q, and the counters are %+v", got, s.engine.Counters())
	}
	own, _ := s.engine.Open(1).Ports()
	if err := s.engine.Open(1).Connect(Endpoint{s.hosts[0].Addr(), 1}, []Endpoint{own}, 0); err == nil {
		t.Error("a route leads back into its switch")
	}
}

// FuzzSwitch plays the sender and the receivers, whose packets have a good ICRC. The
// switch must send only whole packets, and keep each receiver's place within bounds.
func FuzzSwitch(f *testing.F) {
	step := func(actor byte, op roce.Opcode, n uint64, verdict roce.Syndrome) []byte {
		return roce.AETH{Syndrome: verdict}.Append(roce.BTH{Opcode: op, PSN: firstPSN.Add(n)}.Append([]byte{actor}))
	}
	var script []byte
	for n := range uint64(5) {
		script = append(script, step(0, roce.SendOnly, n, 0)...)
	}
	f.Add(slices.Concat(script,
		step(1, roce.Acknowledge, 4, roce.ACK), step(2, roce.Acknowledge, 2, roce.NAKSequence), step(3, roce.Acknowledge, 3, roce.RNR),
		step(0, roce.SendOnly, 2, 0), step(2, roce.CNP, 0, 0), step(0x83, roce.CNP, 0, 0), step(2, roce.Acknowledge, 3, roce.NAKInvalidRequest),
	))
	f.Add([]byte("\x00\x04\x40\xff\xff\x00\x00\x00\x00\x00\xff\xff\xfd\x00\x00\x00\x00\x01\x11\x40\xff\xff\x00\x00\x00\x00\x00\xff\xff\xfd\x60\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := newStage(t)
		const size = 1 + roce.BTHSize + roce.AETHSize
		for ; len(data) >= size; data = data[size:] {
			actor := int(data[0]) % len(actors)
			s.network.Advance(s.network.Now().Add(time.Duration(data[0]>>4) * time.Millisecond))
			s.inject(actor, actor, append(data[1:size:size], 0, 0, 0, 0))
			for _, l := range s.route.leaves {
				if l.next.Sub(s.route.reported) < 0 || l.next.Sub(s.route.unseen) > 0 {
					t.Fatalf("a leaf is at %d, outside %d to %d", l.next, s.route.reported, s.route.unseen)
				}
			}
		}
	})
}

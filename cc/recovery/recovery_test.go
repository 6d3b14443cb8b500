package recovery

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// The model keeps every packet ever sent, and looks at them all.
func TestScoreboardMatchesModel(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var b Scoreboard
		var model []Packet
		var newest Packet
		var now cc.Time
		var transmissions uint64
		first := func(match func(Packet) bool) Seq {
			if i := slices.IndexFunc(model, match); i >= 0 {
				return Seq(i)
			}
			return Seq(len(model))
		}
		markLost := func(match func(Seq, Packet) bool) {
			for i, p := range model {
				if p.State == InFlight && match(Seq(i), p) {
					model[i].State = Lost
				}
			}
		}
		for range 400 {
			now += cc.Time(random.IntN(3))
			seq := max(b.Oldest()+Seq(random.IntN(int(b.Next()-b.Oldest())+3)), 1) - 1
			switch op := random.IntN(40); {
			case op < 20:
				seq = first(func(p Packet) bool { return p.State == Lost })
				if b.FirstLost() != seq {
					t.Fatalf("seed %d: the first lost packet is %d, want %d", seed, b.FirstLost(), seq)
				}
				transmissions++
				p := Packet{SentAt: now, Order: transmissions, Size: random.Int32N(100), Resent: int(seq) < len(model)}
				b.Sent(now, seq, int(p.Size), false)
				if p.Resent {
					model[seq] = p
				} else {
					model = append(model, p)
				}
			case op < 34:
				p, news := b.Deliver(seq)
				if news != (int(seq) < len(model) && model[seq].State != Delivered) {
					t.Fatalf("seed %d: the delivery of %d is news: %v", seed, seq, news)
				} else if news {
					model[seq].State = Delivered
					b.Confirm(p)
					if p.Order > newest.Order {
						newest = model[seq]
					}
				}
			case op < 36:
				b.MarkLost(seq)
				markLost(func(s Seq, _ Packet) bool { return s == seq })
			case op < 39:
				margin := time.Duration(random.IntN(3) * 5)
				b.MarkOvertaken(margin)
				markLost(func(_ Seq, p Packet) bool { return p.Order < newest.Order && newest.SentAt.Sub(p.SentAt) >= margin })
			default:
				b.MarkAllLost()
				markLost(func(Seq, Packet) bool { return true })
			}

			var inFlight cc.Bytes
			lost, oldest := 0, first(func(p Packet) bool { return p.State != Delivered })
			for seq := oldest; int(seq) < len(model); seq++ {
				switch p := model[seq]; {
				case b.Packet(seq) != p:
					t.Fatalf("seed %d: packet %d is %+v, want %+v", seed, seq, b.Packet(seq), p)
				case p.State == InFlight:
					inFlight += cc.Bytes(p.Size)
				case p.State == Lost:
					lost++
				}
			}
			if b.Oldest() != oldest || int(b.Next()) != len(model) || b.InFlight() != inFlight || b.Lost() != lost || b.Newest() != newest {
				t.Fatalf("seed %d: %+v, want oldest %d, %d bytes in flight, %d lost", seed, b, oldest, inFlight, lost)
			}
		}
	}
}

func TestWhatEachSchemeResends(t *testing.T) {
	const rtt, spacing = 100 * time.Microsecond, 200 * time.Microsecond
	at := func(seq Seq) cc.Time { return cc.Time(seq) * cc.Time(spacing) }
	arrives := func(seq Seq) func(*Scoreboard, Policy) {
		return func(b *Scoreboard, p Policy) {
			packet, _ := b.Deliver(seq)
			b.Confirm(packet)
			p.OnFeedback(b, Feedback{Now: at(6), Gap: seq > 0})
		}
	}
	gapAfterRewind := func(wait time.Duration) func(*Scoreboard, Policy) {
		return func(b *Scoreboard, p Policy) {
			b.MarkLost(0)
			b.Sent(at(6), 0, 1, true)
			p.OnFeedback(b, Feedback{Now: at(6).Add(wait), Gap: true})
		}
	}
	trim := func(b *Scoreboard, p Policy) { p.OnTrim(b, 2) }
	timeout := func(b *Scoreboard, p Policy) { b.Deliver(3); p.OnTimeout(b) }
	for i, test := range []struct {
		scheme string
		event  func(*Scoreboard, Policy)
		// want has L for each packet that is lost, and d for each that was delivered.
		want string
	}{
		{"gbn", arrives(0), "d....."},
		{"gbn", gapAfterRewind(rtt), "LLLLLL"},
		{"gbn", gapAfterRewind(rtt / 4), "......"},
		{"gbn", timeout, "LLLdLL"},
		{"irn", arrives(0), "d....."},
		{"irn", arrives(4), "LLLLd."},
		{"irn", timeout, "LLLdLL"},
		{"dcp", arrives(2), "..d..."},
		{"dcp", arrives(4), "LL..d."},
		{"dcp", trim, "..L..."},
		{"dcp", timeout, "LLLdLL"},
	} {
		scheme, err := Lookup(test.scheme)
		if err != nil {
			t.Fatal(err)
		}
		b := &Scoreboard{RTT: rtt, Jitter: 500 * time.Microsecond}
		for seq := range Seq(6) {
			b.Sent(at(seq), seq, 1, false)
		}
		test.event(b, scheme.New())
		got := []byte("dddddd")
		for seq := b.Oldest(); seq < b.Next(); seq++ {
			got[seq] = ".Ld"[b.Packet(seq).State]
		}
		if string(got) != test.want {
			t.Errorf("case %d, %s: %s, want %s", i, test.scheme, got, test.want)
		}
	}
}

func TestRegisterRefusesIncompleteSchemes(t *testing.T) {
	for _, scheme := range []Scheme{{Name: "no policy"}, {Name: "not selective", Trimming: true, New: GoBackN.New}} {
		t.Run(scheme.Name, func(t *testing.T) {
			defer func() {
				if recover() == nil || slices.Contains(Names(), scheme.Name) {
					t.Error("it was registered")
				}
			}()
			Register(scheme)
		})
	}
}

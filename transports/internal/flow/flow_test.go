package flow

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// Whole flows are tested through the soft device, on a virtual network.

const start = cc.Time(time.Second)

func TestReceiverMatchesSet(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		var r Receiver
		arrived := make(map[Seq]bool)
		var expected, frontier Seq
		scratch := make([]byte, 1+random.IntN(MaxSpan/8))
		for step := 0; expected < 2*MaxSpan+100; step++ {
			seq := max(expected+Seq(random.IntN(2<<random.IntN(12))), 1) - 1
			if !r.InSpan(seq) || r.Has(seq) != arrived[seq] {
				t.Fatalf("seed %d: packet %d has arrived: %v, in span: %v", seed, seq, r.Has(seq), r.InSpan(seq))
			}
			if !arrived[seq] {
				r.Accept(start, seq, Transmission{})
			}
			for arrived[seq], frontier = true, max(frontier, seq+1); arrived[expected]; {
				expected++
			}
			if step%500 != 0 {
				continue
			}
			ack := r.Report(start, scratch)
			if ack.Expected != expected || ack.Gap != (frontier > expected) || r.InSpan(expected+MaxSpan) ||
				len(ack.Selective) != min(len(scratch), int(frontier-expected+7)/8) {
				t.Fatalf("seed %d: %+v, want packets %d to %d", seed, ack, expected, frontier)
			}
			for i := range 8 * len(ack.Selective) {
				if ack.Selective[i/8]>>(i%8)&1 == 1 != arrived[expected+Seq(i)] {
					t.Fatalf("seed %d: bit %d of %+v is wrong", seed, i, ack)
				}
			}
		}
	}
}

func TestWhenAcknowledgementsAreDue(t *testing.T) {
	var r Receiver
	due := func(why string, want cc.Time) {
		t.Helper()
		if r.Deadline() != want {
			t.Errorf("%s: due at %d, want %d", why, r.Deadline(), want)
		}
		r.Report(start, nil)
	}
	due("nothing arrived", cc.Never)
	r.Accept(start, 0, Transmission{})
	r.Accept(start+5, 1, Transmission{})
	due("in order", start.Add(Software.AckDelay))
	r.Accept(start, 2, Transmission{Prompt: true})
	due("asked for", start)
	r.Duplicate(start, Transmission{})
	due("duplicate", start.Add(Software.AckDelay))
	r.Refuse(start, 5)
	due("new gap", start)
	r.Refuse(start, 6)
	due("same gap", cc.Never)
	r.Refuse(start, 4)
	due("missed again", start)
	r.Accept(start, 3, Transmission{})
	r.Silence()
	r.Report(start, nil)
	r.Refuse(start, 5)
	due("silenced", cc.Never)
}

func newSender(t *testing.T, name string) *Sender {
	scheme, err := recovery.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	s := new(Sender)
	s.Init(Config{
		Path:   cc.Path{MTU: 2000, RTT: 100 * time.Microsecond, MaxWindow: 1 << 30},
		Scheme: scheme, MaxTimeout: time.Second, Echoes: true,
	})
	return s
}

// send sends up to n new packets and whatever was lost, and returns how many left.
func (s *Sender) send(now cc.Time, n int) (sent int) {
	s.Begin(now)
	for end := s.Unsent() + Seq(n); ; sent++ {
		seq, ok := s.Next(now, s.Unsent() < end)
		if !ok {
			return sent
		}
		s.Sent(now, seq, 1000, false)
	}
}

func TestSpanBoundsTheSender(t *testing.T) {
	for name, want := range map[string]int{"gbn": MaxSpan, "dcp": MaxSpan, "irn": Software.MinBDPSpan} {
		if sent := newSender(t, name).send(start, 2*MaxSpan); sent != want {
			t.Errorf("%s sent %d packets unacknowledged, want %d", name, sent, want)
		}
	}
}

func TestSampleLeavesOutTheReceiversWait(t *testing.T) {
	s := newSender(t, "irn")
	s.send(start, 2)
	s.Acknowledge(start.Add(250*time.Microsecond), &Ack{Expected: 2, Echo: 2, Held: 200 * time.Microsecond})
	if stats := s.Stats(); stats.RTT != 50*time.Microsecond || s.Deadline() != cc.Never {
		t.Errorf("%+v, deadline %d", stats, s.Deadline())
	}
}

// A probe hides the round trip of the packet that it repeats, which may be the only one that is reported.
func TestNeedlessProbesEndWhenThePathSlows(t *testing.T) {
	const rtt = 20 * time.Millisecond
	for _, packets := range []int{1, 2, 10} {
		s, now := newSender(t, "rack"), start
		s.cfg.Timing.MinTimeout = time.Second
		s.send(now, 1)
		s.Acknowledge(now.Add(time.Microsecond), &Ack{Expected: 1, Echo: 1})
		var before uint64
		for range 20 {
			now = now.Add(rtt)
			s.send(now, packets)
			ack := Ack{Expected: s.Unsent(), Echo: uint32(s.Stats().Packets)}
			before = s.Stats().Retransmissions
			for at := s.Deadline(); at < now.Add(rtt); at = s.Deadline() {
				s.Expire(at)
				s.send(at, 0)
			}
			s.Acknowledge(now.Add(rtt), &ack)
		}
		if stats := s.Stats(); stats.Retransmissions > before || stats.RTT < rtt/2 {
			t.Errorf("flights of %d packets still draw probes, or their round trip is unknown: %+v", packets, stats)
		}
	}
}

func TestReportsOfUnsentPacketsChangeNothing(t *testing.T) {
	s := newSender(t, "dcp")
	s.send(start, 2)
	if s.Acknowledge(start, &Ack{Expected: 3}) {
		t.Error("an acknowledgement of packet 2 was taken")
	}
	s.Acknowledge(start, &Ack{Selective: []byte{0xfc, 0xff}})
	s.Trimmed(start, 2, 3)
	s.Trimmed(start, 1, 1) // the stamp of packet 0
	if resent := s.send(start, 0); resent != 0 || s.Oldest() != 0 || s.Stats().Trims != 0 {
		t.Errorf("%d packets were resent, the oldest is %d: %+v", resent, s.Oldest(), s.Stats())
	}
}

func TestTimeoutsBackOffToTheCap(t *testing.T) {
	s := newSender(t, "gbn")
	s.send(start, 1)
	last, want := start, Software.MinTimeout
	for count := 1; count <= 100; {
		now := s.Deadline()
		expiry := s.Expire(now)
		if s.send(now, 0) != 1 {
			t.Fatalf("nothing was resent after %v", now.Sub(start))
		}
		if expiry.Count == 0 {
			continue
		}
		if expiry != (Expiry{count, now.Sub(start) >= StallAfter}) || now.Sub(last) != want {
			t.Fatalf("%+v after %v, want timeout %d after %v", expiry, now.Sub(last), count, want)
		}
		last, want, count = now, min(2*want, time.Second), count+1
	}
}

func TestPacer(t *testing.T) {
	var p Pacer
	ready := func(why string, want time.Duration) {
		t.Helper()
		if got := p.ReadyAt().Sub(start); (got - want).Abs() > time.Microsecond {
			t.Errorf("%s: ready after %v, want %v", why, got, want)
		}
	}
	p.SetRate(start, 1e6)
	p.Charge(start, 1100)
	ready("idle time is not saved up", 1100*time.Microsecond-Software.PacerSlack)
	p.SetRate(start, 1e7)
	ready("a faster rate shortens the wait", 100*time.Microsecond)
	p.Charge(start.Add(150*time.Microsecond), 1000)
	ready("a late timer costs nothing", 200*time.Microsecond)
	p.SetRate(start, cc.Rate(math.NaN()))
	p.Charge(start, 1000)
	if p.ReadyAt() > start {
		t.Error("a rate that is not a number holds packets back")
	}
}

func TestAMarkSoonAfterANotificationDrawsTheNext(t *testing.T) {
	var r Receiver
	for i, step := range []struct {
		after          time.Duration
		marked, notify bool
	}{{0, true, true}, {notifyEvery / 2, true, false}, {notifyEvery - 1, false, false}, {notifyEvery, false, true}, {3 * notifyEvery, false, false}} {
		now := start.Add(step.after)
		if step.marked {
			r.Marked(now)
		}
		r.Accept(now, Seq(i), Transmission{})
		if got := r.TakeNotification(); got != step.notify || got && !step.marked && r.Deadline() != now {
			t.Errorf("after %v: a notification is %v, and due at %d", step.after, got, r.Deadline())
		}
		r.Report(now, nil)
	}
}

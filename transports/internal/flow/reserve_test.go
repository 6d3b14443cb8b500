package flow

import (
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

const (
	packetSize = 1000
	roundTrip  = 100 * time.Microsecond
)

func reservingSender() *Sender {
	s := new(Sender)
	s.Init(Config{
		Path:   cc.Path{MTU: packetSize, RTT: roundTrip, MaxWindow: 1 << 20},
		Scheme: recovery.GoBackN, MaxTimeout: time.Second, Controller: &cc.Reserved{Speculative: 4 * packetSize},
	})
	return s
}

// sendUpTo sends what may go of the packets before end, and counts them and the urgent ones.
func sendUpTo(s *Sender, now cc.Time, end Seq) (sent, urgent int) {
	for s.Begin(now); ; sent++ {
		s.Demand(now, end-s.Unsent(), false)
		seq, ok := s.Next(now, s.Unsent() < end)
		if !ok {
			return sent, urgent
		}
		s.Sent(now, seq, packetSize, false)
		if s.Urgent(seq) {
			urgent++
		}
	}
}

func TestSmallMessagesGoUnaskedAndLargeOnesWait(t *testing.T) {
	s := reservingSender()
	step := func(what string, end Seq, wantSent, wantUrgent int, wantAsk bool) {
		t.Helper()
		sent, urgent := sendUpTo(s, start, end)
		if r, asked := s.TakeRequest(); sent != wantSent || urgent != wantUrgent || asked != wantAsk || asked && r.End != end {
			t.Fatalf("%s: sent %d, %d of them urgent; asked: %v, %+v", what, sent, urgent, asked, r)
		}
	}
	step("a small message", 4, 4, 4, false)
	step("a large one", 20, 0, 0, true)
	if s.Granted(start, 21) || !s.Granted(start, 12) || !s.Granted(start, 6) {
		t.Fatal("a grant beyond the request was taken, or one within it was not")
	}
	step("half granted", 20, 8, 0, false)
	s.Granted(start, 20)
	step("all granted", 20, 8, 0, false)
	step("a small one behind it", 21, 1, 0, false)
	s.Acknowledge(start, &Ack{Expected: 21})
	step("a small one alone", 22, 1, 1, false)
}

func TestASilentReceiverIsAskedAgainAndThenTried(t *testing.T) {
	s, requests := reservingSender(), 0
	for now := start; s.Unsent() == 0; now = s.Deadline() {
		if now.Sub(start) > StallAfter {
			t.Fatal("no packet left, so no timer would ever find the flow stalled")
		}
		sendUpTo(s, now, 100)
		if _, ok := s.TakeRequest(); ok {
			requests++
		}
	}
	if requests != 1+maxUnanswered || s.Unsent() != 1 {
		t.Errorf("%d requests, and then %d packets", requests, s.Unsent())
	}
}

// A reserved flow is a reservation and its receiver.
type reserved struct {
	*Reservation
	Receiver
}

func reserve(s *Schedule, packets Seq) *reserved {
	b := &reserved{Reservation: s.Reserve(&cc.Reserved{Window: 8 * packetSize, Chain: 2 * packetSize}, packetSize, func() {})}
	b.Request(start, Request{packets, roundTrip})
	return b
}

func (b *reserved) arrive(now cc.Time, n int) {
	for range n {
		b.Accept(now, b.Expected(), Transmission{})
		b.Arrived(now, &b.Receiver, packetSize)
	}
}

func wantGrants(t *testing.T, when string, a, b *reserved, wantA, wantB Seq) {
	t.Helper()
	if a.granted != wantA || b.granted != wantB {
		t.Fatalf("%s: granted %d and %d, want %d and %d", when, a.granted, b.granted, wantA, wantB)
	}
}

func TestArrivalsClockGrantsInTurn(t *testing.T) {
	var s Schedule
	a, b := reserve(&s, 100), reserve(&s, 3)
	wantGrants(t, "at first", a, b, 8, 0)
	a.arrive(start, 4)
	wantGrants(t, "after two chains", a, b, 10, 2)
	a.arrive(start, 4)
	wantGrants(t, "after two more", a, b, 14, 3)

	b.TakeGrant()
	if !b.Request(start, Request{End: 3}) || b.Request(start, Request{End: 3 * MaxSpan}) {
		t.Error("a repeated request was refused, or an absurd one was not")
	}
	if end, due := b.TakeGrant(); !due || end != 3 {
		t.Errorf("a repeated request drew %d, %v", end, due)
	}
}

func TestAShareThatIsNotUsedGoesToOthers(t *testing.T) {
	for name, leave := range map[string]func(*Reservation){
		"silent": func(b *Reservation) { b.Expire(b.Deadline()) },
		"closed": func(b *Reservation) { b.Close(start) },
	} {
		var s Schedule
		a, b := reserve(&s, 100), reserve(&s, 100)
		a.Expire(start)
		wantGrants(t, "before it is "+name, a, b, 8, 0)
		leave(a.Reservation)
		wantGrants(t, "when it is "+name, a, b, 8, 8)
	}
}

func TestASlowFlowDoesNotHoard(t *testing.T) {
	var s Schedule
	slow, fast := reserve(&s, MaxSpan), reserve(&s, MaxSpan)
	for i := range 50 {
		now := start.Add(time.Duration(i) * roundTrip)
		slow.arrive(now, min(1, int(slow.granted-slow.Expected())))
		fast.arrive(now, int(fast.granted-fast.Expected()))
	}
	if held := slow.granted - slow.Expected(); held > 5 || fast.Expected() < 3*slow.Expected() {
		t.Errorf("the slow flow holds %d packets of 8, and the two got %d and %d", held, slow.Expected(), fast.Expected())
	}
}

// A server reserves each flow on the terms that its client chose.
func TestOnePeersTermsCannotSlowTheOthers(t *testing.T) {
	for _, terms := range []cc.Reserved{
		{Window: packetSize, Delay: time.Minute},
		{Window: 8 * packetSize, Chain: 1 << 30},
	} {
		var s Schedule
		slow := &reserved{Reservation: s.Reserve(&terms, packetSize, func() {})}
		slow.Request(start, Request{End: MaxSpan})
		b := reserve(&s, MaxSpan)
		for i := range 50 {
			now := start.Add(time.Duration(i) * roundTrip)
			slow.arrive(now, min(1, int(slow.granted-slow.Expected())))
			b.arrive(now, int(b.granted-b.Expected()))
		}
		if b.Expected() != 50*8 {
			t.Errorf("beside %+v, %d packets arrived in 50 budgets of 8", terms, b.Expected())
		}
	}
}

func TestAPeerThatClaimsToBeFarCannotStopTheOthers(t *testing.T) {
	var s Schedule
	far, small := reserve(&s, 0), reserve(&s, 0)
	far.Request(start, Request{100, time.Second})
	b := reserve(&s, 100)
	wantGrants(t, "at first", far, b, 8, 0)
	later := start.Add(100 * roundTrip)
	small.arrive(later, 1) // it needed no grant, and so says nothing of those that are out
	b.Request(later, Request{100, roundTrip})
	far.Request(later, Request{100, time.Second})
	b.arrive(later, 2)
	wantGrants(t, "when no grant has been used", far, b, 8, 10)
}

func TestTermsThatNobodyUsesAreForgotten(t *testing.T) {
	var s Schedule
	kept := reserve(&s, 1)
	for i := range 100 {
		b := s.Reserve(&cc.Reserved{Delay: time.Duration(i)}, packetSize, func() {})
		b.Close(start)
		b.Close(start)
	}
	if len(s.pools) != 2 || reserve(&s, 1).pool != kept.pool {
		t.Errorf("%d pools", len(s.pools))
	}
}

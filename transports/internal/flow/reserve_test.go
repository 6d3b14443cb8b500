package flow

import (
	"math/rand/v2"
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
	if s.Granted(start, Grant{End: 21}) || !s.Granted(start, Grant{End: 12}) || !s.Granted(start, Grant{End: 6}) {
		t.Fatal("a grant beyond the request was taken, or one within it was not")
	}
	step("half granted", 20, 8, 0, false)
	s.Granted(start, Grant{End: 20})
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
	b := &reserved{Reservation: s.reserve(&cc.Reserved{Window: 8 * packetSize, Chain: 2 * packetSize}, packetSize, func() {})}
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

	b.TakeGrant(start)
	if !b.Request(start, Request{End: 3}) || b.Request(start, Request{End: 3 * MaxSpan}) {
		t.Error("a repeated request was refused, or an absurd one was not")
	}
	if end, due := b.TakeGrant(start); !due || end != (Grant{End: 3}) {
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
		slow := &reserved{Reservation: s.reserve(&terms, packetSize, func() {})}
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
		b := s.reserve(&cc.Reserved{Delay: time.Duration(i)}, packetSize, func() {})
		b.Close(start)
		b.Close(start)
	}
	if len(s.pools) != 2 || reserve(&s, 1).pool != kept.pool {
		t.Errorf("%d pools", len(s.pools))
	}
}

func TestPeriodsNeverOverlap(t *testing.T) {
	const rate = 1e9 // a packet in each microsecond
	var s Schedule
	random := rand.New(rand.NewPCG(1, 2))
	var free cc.Time
	for now := start; now < start.Add(20*time.Millisecond); now += cc.Time(random.IntN(200_000)) {
		b := s.reserve(&cc.Reserved{Granting: cc.Periods, Rate: rate, Delay: roundTrip}, packetSize, func() {})
		r := Request{End: 1 + Seq(random.IntN(200)), RTT: time.Duration(random.Int64N(int64(roundTrip)))}
		b.Request(now, r)
		b.Request(now, r) // a repeat schedules nothing
		g, ok := b.TakeGrant(now)
		arrives := now.Add(time.Duration(g.Extra) + r.RTT)
		if !ok || g.End != r.End || (arrives.Sub(max(free, now.Add(r.RTT)))).Abs() > 2 {
			t.Fatalf("%+v drew %+v, whose data arrives %v after the link is free", r, g, arrives.Sub(free))
		}
		free = arrives.Add(time.Duration(r.End) * 1050)
	}
}

func TestPullsAreInTurnAndAtTheLinksRate(t *testing.T) {
	var s Schedule
	var flows [2]*Reservation
	for i := range flows {
		flows[i] = s.reserve(&cc.Reserved{Granting: cc.Pulls, Rate: 1e9, Speculative: 8 * packetSize}, packetSize, func() {})
		flows[i].Request(start, Request{End: 100})
	}
	for seq := range Seq(8) {
		flows[0].Trimmed(start, seq)
		flows[1].Trimmed(start, seq)
	}
	pulls := func(b *Reservation) Seq {
		b.due = true
		g, _ := b.TakeGrant(start)
		return g.End + Seq(g.Extra) - 8
	}
	for want := Seq(1); want < 16; want++ {
		if a, b := pulls(flows[0]), pulls(flows[1]); a+b != want || a > b+2 || b > a {
			t.Fatalf("%d and %d pulls, want %d in all", a, b, want)
		}
		next := min(flows[0].Deadline(), flows[1].Deadline())
		if next != start.Add(time.Duration(want)*time.Microsecond) {
			t.Fatalf("pull %d is due after %v", want+1, next.Sub(start))
		}
		flows[0].Expire(next)
		flows[1].Expire(next)
	}
	if d := min(flows[0].Deadline(), flows[1].Deadline()); d != cc.Never {
		t.Errorf("more pulls are due after %v than there were headers", d.Sub(start))
	}
}

func joined(s *Schedule, terms cc.Reserved) *Sender {
	sender := new(Sender)
	sender.Init(Config{
		Path:   cc.Path{MTU: packetSize, RTT: roundTrip, MaxWindow: 1 << 20},
		Scheme: recovery.GoBackN, MaxTimeout: time.Second, Controller: &terms,
	})
	s.Join(sender, func() {})
	return sender
}

func TestTheFirstChainGoesUnaskedAndWithoutPriority(t *testing.T) {
	s := joined(new(Schedule), cc.Reserved{Granting: cc.ShortestFirst, Speculative: 4 * packetSize})
	sent, urgent := sendUpTo(s, start, 20)
	s.Acknowledge(start, &Ack{Expected: 4})
	more, _ := sendUpTo(s, start, 20)
	if r, asked := s.TakeRequest(); sent != 4 || urgent != 0 || more != 0 || !asked || r.End != 20 {
		t.Errorf("sent %d, %d of them urgent, and then %d; asked: %v, %+v", sent, urgent, more, asked, r)
	}
}

func TestShortFlowsAreGrantedFirstAndLongOnesDoNotStarve(t *testing.T) {
	var s Schedule
	ask := func(packets Seq) *reserved {
		terms := &cc.Reserved{Granting: cc.ShortestFirst, Window: 2 * packetSize, Chain: 2 * packetSize, Speculative: 2 * packetSize}
		b := &reserved{Reservation: s.reserve(terms, packetSize, func() {})}
		b.Request(start, Request{packets, roundTrip})
		return b
	}
	holder, long := ask(2), ask(1000)
	shortOnes := 0
	for ; long.granted == 0 && shortOnes < 100; shortOnes++ {
		next := ask(2)
		holder.arrive(start, 2)
		holder = next
	}
	if shortOnes != agingEvery-1 {
		t.Errorf("the long flow had its grant after %d short ones", shortOnes)
	}
}

func TestASenderBooksOnePeriodAtATimeAndFavoursShortFlows(t *testing.T) {
	var s Schedule
	terms := cc.Reserved{Granting: cc.PeriodsOnLoss, Chain: 16 * packetSize}
	a, b := joined(&s, terms), joined(&s, terms)
	a.Demand(start, 10, false)
	if sent, _ := sendUpTo(b, start, 100); sent != 0 {
		t.Fatalf("the long flow sent %d packets while the short one was ready", sent)
	}
	for _, sender := range []*Sender{a, b} {
		if sent, speculative := sendUpTo(sender, start, 10); sent != 10 || speculative != 10 {
			t.Fatalf("%d packets left, %d of them speculative", sent, speculative)
		}
		sender.board.MarkLost(3)
		sendUpTo(sender, start, 10)
	}
	_, first := a.TakeRequest()
	_, second := b.TakeRequest()
	a.Granted(start, Grant{10, 500})
	early, _ := sendUpTo(a, start+499, 10)
	onTime, speculative := sendUpTo(a, start+500, 10)
	sendUpTo(b, start+500, 10)
	if _, then := b.TakeRequest(); !first || second || early != 0 || onTime != 1 || speculative != 0 || !then {
		t.Errorf("requests: %v, %v and then %v; resends: %d early, %d on time, %d speculative", first, second, then, early, onTime, speculative)
	}
}

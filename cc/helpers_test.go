package cc

import (
	"math"
	"strings"
	"testing"
	"time"
)

const (
	us = time.Microsecond
	ms = time.Millisecond

	mbps Rate = 1e6 / 8
	gbps Rate = 1e9 / 8

	mtu = 1000
)

var (
	testPath = Path{MTU: mtu, RTT: 50 * us, MaxWindow: 1000 * mtu}
	builtIn  = []string{"dcqcn", "dctcp", "hncc", "hpcc", "pcrp", "swift", "timely", "udmp"}
)

// paramsOf reads NAME=VALUE pairs. A later one overrides an earlier one.
func paramsOf(text string) Params {
	params := Params{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		params[name] = value
	}
	return params
}

func create(name, params string) (Controller, error) {
	algorithm, err := Lookup(name)
	if err != nil {
		return nil, err
	}
	return algorithm.New(testPath, paramsOf(params))
}

// A script tells a controller a story, and keeps its clock.
type script struct {
	testing.TB
	Controller
	now Time
}

func start(tb testing.TB, name, params string) *script {
	tb.Helper()
	c, err := create(name, params)
	if err != nil {
		tb.Fatal(err)
	}
	return &script{tb, c, Time(time.Second)}
}

func forBuiltIn(t *testing.T, params string, test func(*script)) {
	t.Helper()
	for _, name := range builtIn {
		t.Run(name, func(t *testing.T) { test(start(t, name, params)) })
	}
}

func (s *script) wait(d time.Duration) { s.now = s.now.Add(d) }

func (s *script) window() Bytes {
	window, _ := s.Limit(s.now)
	return window
}

func (s *script) rate() Rate {
	_, rate := s.Limit(s.now)
	return rate
}

// ack delivers n bytes of a full window now, which left rtt ago.
func (s *script) ack(rtt time.Duration, n, marked Bytes) {
	s.OnAck(Ack{Now: s.now, SentAt: s.now.Add(-rtt), RTT: rtt, Bytes: n, Marked: marked, InFlight: s.window(), Limited: true})
}

// rounds sends a full window n times, and delivers each in one piece after rtt.
func (s *script) rounds(n int, rtt time.Duration) {
	for range n {
		s.wait(rtt)
		s.ack(rtt, s.window(), 0)
	}
}

// call is one small request that nothing held back.
func (s *script) call(rtt time.Duration) {
	s.wait(rtt)
	s.OnAck(Ack{Now: s.now, SentAt: s.now.Add(-rtt), RTT: rtt, Bytes: 100, InFlight: 100})
}

// signal is about one packet that left just now, and so after any cut.
func (s *script) signal(kind Kind) {
	s.OnCongestion(Signal{Now: s.now, Kind: kind, SentAt: s.now, Bytes: mtu})
}

func (s *script) wantWindow(when string, want float64) {
	s.Helper()
	if got := float64(s.window()); math.Abs(got-want*mtu) > 1 {
		s.Fatalf("%s: the window is %v packets, want %v", when, got/mtu, want)
	}
}

func (s *script) wantRate(when string, want Rate) {
	s.Helper()
	if got := s.rate(); !(math.Abs(float64(got-want)) <= 1e-9*float64(want)) {
		s.Fatalf("%s: the rate is %v Mb/s, want %v", when, got/mbps, want/mbps)
	}
}

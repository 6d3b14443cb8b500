package cc

import "testing"

func TestAnyControllerCanReserve(t *testing.T) {
	for _, name := range append(builtIn, "none") {
		r, ok := start(t, name, "reserve=on speculative=0 reserve_chain=2pkt reserve_window=1 priority_tclass=184").Controller.(*Reserved)
		if !ok || *r != (Reserved{r.Controller, 0, 184, mtu, defaultHostDelay, 2 * mtu, r.Granting, 0}) || r.Granting == ShortestFirst != (name == "pcrp") {
			t.Errorf("%s became %+v", name, r)
		}
	}
	if r := start(t, "dctcp", "reserve=on host_delay=20us").Controller.(*Reserved); r.Delay != 20*us || r.Speculative != 32*mtu {
		t.Errorf("the defaults are %+v", r)
	}
	if _, ok := start(t, "swift", "reserve=off").Controller.(*Reserved); ok {
		t.Error("reserve=off reserves")
	}
}

func TestHNCCSlowsForWhatReservationsMiss(t *testing.T) {
	s := start(t, "hncc", "line_rate=8Gbps target=200us spike_filter=off delta=8Mbps")
	s.rounds(3, 150*us)
	s.wantRate("below the target", 8*gbps)
	s.rounds(1, 400*us)
	s.wantRate("at twice the target", 4800*mbps)
	s.signal(CNP)
	s.wantRate("after a mark in the same round", 4800*mbps)
	s.rounds(1, 100*us)
	s.wantRate("a round later", 5200*mbps)
	s.wait(ms)
	s.signal(CNP)
	s.wantRate("after a mark", 4550*mbps)
}

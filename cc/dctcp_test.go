package cc

import "testing"

func TestDCTCPCutsByHalfOfAlphaOncePerWindow(t *testing.T) {
	s := start(t, "dctcp", "initial_window=100pkt initial_alpha=0.5")
	s.ack(20*us, 100*mtu, 25*mtu)
	alpha := 0.5*15/16 + 0.25/16
	want := 100 * (1 - alpha/2)
	s.wantWindow("a quarter marked", want)

	s.wait(10 * us)
	s.ack(20*us, 30*mtu, 30*mtu)
	s.wantWindow("marks from before the cut", want)

	s.wait(10 * us)
	s.ack(20*us, 30*mtu, 15*mtu)
	alpha = alpha*15/16 + 0.75/16
	s.wantWindow("three quarters of the next round marked", want*(1-alpha/2))
}

func TestDCTCPAddsOnePacketPerRoundAfterItsFirstMark(t *testing.T) {
	s := start(t, "dctcp", "initial_window=100pkt")
	s.ack(20*us, 100*mtu, 100*mtu)
	s.rounds(7, 20*us)
	s.wantWindow("seven rounds after halving", 57)
}

func TestDCTCPKeepsOnePacketUnderMarks(t *testing.T) {
	s := start(t, "dctcp", "")
	for range 20 {
		s.wait(20 * us)
		s.ack(20*us, mtu, mtu)
	}
	s.wantWindow("everything marked", 1)
}

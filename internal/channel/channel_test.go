package channel

import "testing"

func TestSignalsDoNotPileUp(t *testing.T) {
	c := make(chan struct{}, 1)
	Signal(c)
	Signal(c)
	if len(c) != 1 {
		t.Errorf("%d signals are waiting", len(c))
	}
}

func TestClosed(t *testing.T) {
	c := make(chan struct{})
	before := Closed(c)
	close(c)
	if before || !Closed(c) || Closed(nil) {
		t.Error("Closed is true of an open channel, or false of a closed one")
	}
}

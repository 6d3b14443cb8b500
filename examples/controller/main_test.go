package main

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
)

func TestAddsAndHalves(t *testing.T) {
	c, err := newAIMD(cc.Path{MTU: 1000, MaxWindow: 1 << 20}, cc.Params{"max_rtt": "100ns"})
	if err != nil {
		t.Fatal(err)
	}
	want := func(when string, want cc.Bytes) {
		t.Helper()
		if window, _ := c.Limit(0); window != want {
			t.Fatalf("%s the window is %d, want %d", when, window, want)
		}
	}
	c.OnAck(cc.Ack{Now: 50, RTT: 50, Bytes: 10_000})
	want("while not limited", 10_000)
	c.OnAck(cc.Ack{Now: 100, SentAt: 50, RTT: 50, Bytes: 10_000, Limited: true})
	want("after a full round", 11_000)
	c.OnAck(cc.Ack{Now: 300, SentAt: 100, RTT: 200, Bytes: 1000, Limited: true})
	want("after a long round trip", 5500)
	c.OnCongestion(cc.Signal{Now: 310, SentAt: 100, Kind: cc.Loss})
	want("after a loss from before the cut", 5500)
	c.OnCongestion(cc.Signal{Now: 400, SentAt: 300, Kind: cc.Loss})
	want("after a later loss", 2750)
}

func TestControlsARealConnection(t *testing.T) {
	// Every round trip is too long, which no built-in controller would say.
	var out strings.Builder
	if err := run(t.Context(), &out, "1ns", 1); err != nil {
		t.Fatal(err)
	}
	match := regexp.MustCompile(`window: (\d+) bytes`).FindStringSubmatch(out.String())
	if match == nil {
		t.Fatalf("no window in:\n%s", &out)
	}
	// An acknowledgement without a sample adds a packet, until the next one.
	if window, _ := strconv.Atoi(match[1]); window < 256 || window > 4*4096 {
		t.Errorf("the window is %d bytes, want a packet or two", window)
	}
}

func TestDialReportsABadParameter(t *testing.T) {
	err := run(t.Context(), new(strings.Builder), "soon", 1)
	if err == nil || !strings.Contains(err.Error(), "max_rtt must be a positive duration") {
		t.Errorf("got %v, want the controller's own words", err)
	}
}

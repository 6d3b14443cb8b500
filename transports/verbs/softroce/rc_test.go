package softroce_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// countRNRs counts the receiver-not-ready NAKs that n sends.
func countRNRs(n *node) *int {
	count, next := new(int), n.filter.pass
	n.filter.pass = func(packet []byte) bool {
		if roce.Opcode(packet[0])&^roce.Extended == roce.Acknowledge && roce.ParseAETH(packet[roce.BTHSize:]).Syndrome.IsRNR() {
			*count++
		}
		return next == nil || next(packet)
	}
	return count
}

func TestRNRRetriesRunOut(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		for _, retries := range []int{0, 1, 6} {
			r := newRig(t, 1)
			x, _ := r.pair(m, func(c *verbs.Connection) { c.RNRRetries = retries })
			naks := countRNRs(r.b)
			x.send(1, r.bytes(3*testMTU))
			x.send(2, r.bytes(1))
			x.expect(1, verbs.RNRRetryExceeded)
			x.expect(2, verbs.Flushed)
			if *naks != retries+1 || r.elapsed() < time.Duration(retries)*roce.RNR.RNRWait() {
				t.Errorf("with %d retries, the send failed after %d NAKs and %v", retries, *naks, r.elapsed())
			}
		}
	})
}

func TestRNRWaitsForAReceive(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		r.faults.Set(netem.Faults{Loss: 0.05, Duplicate: 0.05, Reorder: 0.05})
		x, y := r.pair(m, func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
		naks := countRNRs(r.b)
		var messages [][]byte
		for id := range uint64(6) {
			messages = append(messages, r.bytes(int(id)*testMTU))
			x.send(id, messages[id])
		}
		for id := range uint64(6) {
			before := *naks
			r.until("NAKs", func() bool { return *naks > before+verbs.Forever })
			into := y.recv(id, len(messages[id]))
			if c := y.expect(id, verbs.Success); !bytes.Equal(into[:c.Length], messages[id]) {
				t.Fatalf("message %d changed", id)
			}
			x.expect(id, verbs.Success)
		}
	})
}

func TestRetriesRunOut(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		for _, retries := range []int{0, 3, 6} {
			r := newRig(t, 1)
			x, y := r.pair(m, func(c *verbs.Connection) { c.Retries = retries })
			x.transfer(y, 1)
			r.faults.Set(netem.Faults{Loss: 1})
			x.recv(3, 1)
			x.send(1, r.bytes(3*testMTU))
			x.send(2)
			x.expect(1, verbs.RetryExceeded)
			x.expect(2, verbs.Flushed)
			x.expect(3, verbs.Flushed)
			if stats := x.Stats(); stats.Timeouts != uint64(retries+1) || r.a.Deadline() != cc.Never {
				t.Errorf("with %d retries: %+v, deadline %v", retries, stats, r.a.Deadline())
			}
		}
	})
}

// A path that drops only large packets keeps the receiver reporting gaps.
func TestRetriesRunOutDespiteFeedback(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m, func(c *verbs.Connection) { c.Retries = 1 })
		r.a.filter.pass = func(packet []byte) bool { return len(packet) < testMTU }
		y.recv(1, 2*testMTU)
		x.send(1, r.bytes(testMTU+1))
		x.expect(1, verbs.RetryExceeded)
	})
}

func TestStallIsReportedWhileItLasts(t *testing.T) {
	r := newRig(t, 1)
	x, y := r.pair(gbn)
	events := func() (n int) {
		for event, ok := r.a.NextEvent(); ok; event, ok = r.a.NextEvent() {
			if event.Kind != verbs.QPStalled || event.QP != x.Num() || !strings.Contains(event.Cause, r.b.host.Addr().String()) {
				t.Errorf("event %+v", event)
			}
			n++
		}
		return n
	}
	r.faults.Set(netem.Faults{Loss: 1})
	y.recv(1, 1)
	x.send(2, r.bytes(1))
	r.runFor(999 * time.Millisecond)
	if events() != 0 {
		t.Error("a stall was reported within a second")
	}
	r.runFor(2 * time.Second)
	if n := events(); n != 4 {
		t.Errorf("%d events in two seconds, want one for each timeout of 500 ms", n)
	}
	r.faults.Set(netem.Faults{})
	x.expect(2, verbs.Success)
	events()
	r.runFor(5 * time.Second)
	if events() != 0 {
		t.Error("a stall was reported after it ended")
	}
}

func TestTooLongFailsBothEnds(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m)
		sent := 0
		r.a.filter.pass = func([]byte) bool { sent++; return sent != 1 }
		y.recv(1, testMTU)
		y.recv(2, 2*testMTU)
		x.send(1, r.bytes(testMTU))
		x.send(2, r.bytes(2*testMTU+1))
		y.expect(1, verbs.Success)
		y.expect(2, verbs.LocalLength)
		x.expect(1, verbs.Success)
		x.expect(2, verbs.RemoteInvalid)
	})
}

// A NIC has acknowledged whatever it completed, so its user may hang up at once.
func TestAbortSendsTheAcknowledgementThatIsOwed(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m, func(c *verbs.Connection) { c.Retries = 0 })
		x.transfer(y, 1)
		y.recv(1, 1)
		x.send(2, r.bytes(1))
		y.expect(1, verbs.Success)
		r.must(y.Abort())
		r.b.Flush(r.network.Now())
		r.must(r.b.host.Close())
		x.expect(2, verbs.Success)
	})
}

func TestDetachedSendIsResentFromItsCopy(t *testing.T) {
	r := newRig(t, 1)
	x, y := r.pair(irn)
	want := r.bytes(5 * testMTU)
	message, into := bytes.Clone(want), y.recv(1, len(want))
	r.faults.Set(netem.Faults{Loss: 1})
	x.send(2, message[:100], message[100:])
	r.runFor(time.Millisecond)
	x.Detach(2)
	clear(message)
	r.faults.Set(netem.Faults{})
	y.expect(1, verbs.Success)
	if !bytes.Equal(into, want) {
		t.Error("the message changed")
	}
}

func TestMarksReachTheController(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		link := usualLink
		link.Rate, link.MarkMin, link.MarkMax = usualLink.Rate/2, 16<<10, 128<<10
		r.b.host.SetLink(link)
		controller := newRecorder(128<<10, cc.Unpaced)
		x, y := r.pair(m, controller.install)
		const size = 1 << 20
		x.transfer(y, size)
		r.runFor(time.Millisecond)

		marks, cnps := r.b.host.Stats().Marked, controller.signals[cc.CNP]
		if most := int(r.elapsed() / (50 * time.Microsecond)); cnps < most/3 || cnps > most {
			t.Errorf("%d CNPs for %d marks in %v, want at most one in 50 µs", cnps, marks, r.elapsed())
		}
		wantMarks, wantBytes := uint64(cnps), cc.Bytes(0)
		if m.extended() {
			wantMarks, wantBytes = marks, cc.Bytes(marks)*testMTU
		}
		if x.Stats().Marks != wantMarks || controller.marked != wantBytes || controller.acked != size {
			t.Errorf("the switch marked %d packets: %+v, %+v", marks, x.Stats(), controller)
		}
	})
}

func TestControllerLimitsHold(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		const size, rtt = 1 << 20, 42 * time.Microsecond
		for _, test := range []struct {
			controller *recorder
			want       cc.Rate
		}{
			{newRecorder(1<<20, 1e7), 1e7},
			{newRecorder(8*testMTU, cc.Unpaced), cc.RateOf(8*testMTU, rtt)},
			{newRecorder(0, cc.Unpaced), cc.RateOf(testMTU, rtt)},
		} {
			r := newRig(t, 1)
			x, y := r.pair(m, test.controller.install)
			x.transfer(y, size)
			if rate := cc.RateOf(size, r.elapsed()); rate < 0.9*test.want || rate > 1.02*test.want || x.Stats().Retransmissions != 0 {
				t.Errorf("%.3g bytes/s, want %.3g: %+v", rate, test.want, x.Stats())
			}
		}
	})
}

func TestAcknowledgementsRideWithData(t *testing.T) {
	for _, m := range []mode{gbn, irn} {
		r := newRig(t, 1)
		x, y := r.pair(m)
		sendTimes := make(map[time.Duration]bool)
		r.b.filter.pass = func([]byte) bool { sendTimes[r.elapsed()] = true; return true }
		const calls = 100
		replies := 0
		y.onDone = func(c verbs.Completion) {
			if c.Received {
				y.recv(0, 64)
				y.send(0, r.bytes(64))
			}
		}
		call := func() { x.recv(0, 64); x.send(0, r.bytes(64)) }
		x.onDone = func(c verbs.Completion) {
			if c.Received {
				replies++
				call()
			}
		}
		y.recv(0, 64)
		call()
		r.until("replies", func() bool { return replies == calls })
		if len(sendTimes) != calls {
			t.Errorf("%s: the server sent at %d times for %d calls", m.name, len(sendTimes), calls)
		}
	}
}

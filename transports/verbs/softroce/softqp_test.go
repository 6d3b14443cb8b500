package softroce_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func TestReceivesOnDemand(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		r.faults.Set(netem.Faults{Loss: 0.1, Duplicate: 0.05, Reorder: 0.1})
		x, y := r.pair(m)
		naks := countRNRs(r.b)
		var messages, landings [][]byte
		y.QP.(verbs.SoftQP).OnDemand(func(_ cc.Time, missing int) {
			for range missing {
				landings = append(landings, y.recv(uint64(len(landings)), 3*testMTU))
			}
		})
		for id := range uint64(12) {
			messages = append(messages, r.bytes(int(id%4)*testMTU))
			x.send(id, messages[id])
		}
		for id, want := range messages {
			c := y.expect(uint64(id), verbs.Success)
			if !bytes.Equal(landings[id][:c.Length], want) {
				t.Fatalf("message %d changed", id)
			}
		}
		if *naks > 0 || len(landings) != len(messages) {
			t.Errorf("%d messages took %d receives and %d NAKs", len(messages), len(landings), *naks)
		}
	})
}

func TestDemandMayBeRefused(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m, func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
		asked := 0
		y.QP.(verbs.SoftQP).OnDemand(func(cc.Time, int) {
			asked++
			if asked == 3 {
				y.recv(1, 1)
			}
		})
		x.send(2, r.bytes(1))
		y.expect(1, verbs.Success)
		x.expect(2, verbs.Success)
	})
}

func TestFillAndProgress(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		const size = 3 * testMTU
		r := newRig(t, 1)
		x, y := r.pair(m)
		sender, receiver := x.QP.(verbs.SoftQP), y.QP.(verbs.SoftQP)
		r.faults.Set(netem.Faults{Loss: 1})
		filled, kept, filler, other := y.recv(1, size), y.recv(2, size), r.bytes(2*size), r.bytes(size)
		x.send(1, r.bytes(100), r.bytes(size-100))
		x.send(2, other)
		r.runFor(time.Millisecond)
		sender.Fill(1, filler)
		if n := sender.Progress() + receiver.Progress(); n > 0 {
			t.Errorf("%d packets made progress on a dead path", n)
		}
		r.faults.Set(netem.Faults{})
		x.expect(1, verbs.Success)
		x.expect(2, verbs.Success)
		if !bytes.Equal(filled, filler[:size]) || !bytes.Equal(kept, other) {
			t.Error("the filler did not take the place of the one send")
		}
		if sender.Progress() != 6 || receiver.Progress() != 6 {
			t.Errorf("six packets count as %d and %d", sender.Progress(), receiver.Progress())
		}
	})
}

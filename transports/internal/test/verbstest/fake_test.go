package verbstest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func fakeRig(t *testing.T, config FakeConfig) (r *rig, a, b *FakeDevice) {
	fabric := NewFabric(1)
	a, b = fabric.NewDevice(config), fabric.NewDevice(config)
	return newRig(t, a, b), a, b
}

func TestMisuseIsRecorded(t *testing.T) {
	for want, misuse := range map[string]func(r *rig, x, y *end){
		"is not that of an open region": func(_ *rig, x, y *end) {
			x.send(signalled(1, y.memory(8)))
			x.expect(1, verbs.LocalProtection)
		},
		"is not within region": func(r *rig, x, y *end) {
			memory := r.bytes(101)
			mr, err := r.b.Register(memory[:100])
			r.must(err)
			y.recv(1, verbs.SGE{Data: memory, Key: mr.Key()})
			x.send(signalled(2, x.memory(8)))
			y.expect(1, verbs.LocalProtection)
			x.expect(2, verbs.RemoteOperation)
		},
		"changed before it completed": func(_ *rig, x, y *end) {
			message, into := x.memory(8), y.memory(8)
			y.recv(1, into)
			x.send(signalled(2, message))
			copy(message.Data, "too soon")
			y.expectMessage(1, into, 0, []byte("too soon"))
		},
		"has requests in it": func(r *rig, x, _ *end) {
			memory := r.bytes(8)
			mr, err := r.a.Register(memory)
			r.must(err)
			x.recv(1, verbs.SGE{Data: memory, Key: mr.Key()})
			r.must(mr.Close())
		},
		"send 1 has an empty SGE": func(_ *rig, x, _ *end) {
			_, _ = x.PostSend([]verbs.Send{{ID: 1, Gather: []verbs.SGE{{}}}})
		},
		"has MTU 4096, and its peer 1024": func(r *rig, _, _ *end) {
			x, y := r.newEnd(r.a, verbs.RC, usualLimits), r.newEnd(r.b, verbs.RC, usualLimits)
			x.connect(y)
			y.connect(x, func(c *verbs.Connection) { c.MTU = 1024 })
			x.transfer(y, 1024)
			y.recv(1, y.memory(2000))
			x.send(signalled(2, x.memory(2000)))
			x.expect(2, verbs.RemoteInvalid)
			y.expect(1, verbs.Flushed)
		},
		"route of datagram 1 was closed": func(r *rig, _, _ *end) {
			x := r.datagramEnd(r.a)
			s := x.address(verbs.Send{ID: 1}, r.datagramEnd(r.b), verbs.Class{})
			x.send(s)
			r.must(s.Route.Close())
			x.take(1)
		},
		"closed before its queue pairs": func(_ *rig, x, _ *end) { _ = x.cq.Close() },
		"PostRecv after Close": func(r *rig, x, _ *end) {
			r.must(x.Close())
			_, _ = x.PostRecv(nil)
		},
		"two goroutines": func(r *rig, _, _ *end) {
			r.a.(*FakeDevice).users.Add(1)
			r.a.Flush(0)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r, a, _ := fakeRig(t, FakeConfig{})
			x, y := r.pair()
			misuse(r, x, y)
			if got := a.fabric.Misuses(); len(got) != 1 || !strings.Contains(got[0].Error(), want) {
				t.Errorf("recorded %v", got)
			}
		})
	}
}

func TestUnsignalledSendsKeepTheirSlots(t *testing.T) {
	r, a, _ := fakeRig(t, FakeConfig{})
	x, y := r.pair()
	into := y.memory(1)
	for range x.Limits().SendDepth {
		y.recv(1, into)
		x.send(verbs.Send{})
		y.take(1)
	}
	r.expectQuiet()
	if _, err := x.PostSend([]verbs.Send{{Signaled: true}}); !errors.Is(err, verbs.ErrQueueFull) {
		t.Errorf("PostSend = %v", err)
	}
	if got, want := a.Counters(), (Counters{Sends: x.Limits().SendDepth, Posts: x.Limits().SendDepth + 1, QueueFull: 1}); got != want {
		t.Errorf("Counters = %+v, want %+v", got, want)
	}
}

func TestOverrunIsFatal(t *testing.T) {
	r, a, _ := fakeRig(t, FakeConfig{MaxCQDepth: 2})
	x := r.datagramEnd(a)
	for range 3 {
		x.recv(1, x.memory(100))
	}
	r.must(x.Abort())
	if _, err := x.cq.Poll(make([]verbs.Completion, 3)); err == nil {
		t.Error("Poll succeeded")
	}
	r.must(a.Arm())
	if e, _ := a.NextEvent(); e.Kind != verbs.DeviceFailed {
		t.Errorf("event = %+v", e)
	}
}

func TestCloseLosesCompletions(t *testing.T) {
	r, _, _ := fakeRig(t, FakeConfig{})
	x, _ := r.pair()
	x.recv(1, x.memory(8))
	r.must(x.Abort())
	r.must(x.Close())
	r.expectQuiet()
}

func TestFailedCompletionsHoldNoise(t *testing.T) {
	r, _, _ := fakeRig(t, FakeConfig{})
	x, _ := r.pair()
	r.must(x.Abort())
	x.send(make([]verbs.Send, 20)...)
	if !slices.ContainsFunc(x.take(20), func(c verbs.Completion) bool { return c.Received && c.Length > 0 }) {
		t.Error("no flushed send looks like a receive")
	}
}

// exchange returns the order in which a request and its reply completed.
func exchange(t *testing.T, seed uint64) (order []uint64) {
	fabric := NewFabric(seed)
	r := newRig(t, fabric.NewDevice(FakeConfig{}), fabric.NewDevice(FakeConfig{}))
	x, y := r.pair()
	x.recv(2, x.memory(1))
	y.recv(0, y.memory(1))
	x.send(verbs.Send{ID: 1, Signaled: true})
	y.take(1)
	y.send(verbs.Send{})
	for _, c := range x.take(2) {
		order = append(order, c.ID)
	}
	return order
}

func TestReplyCanBeatCompletionOfRequest(t *testing.T) {
	first := map[uint64]bool{}
	for seed := range uint64(50) {
		order := exchange(t, seed)
		if again := exchange(t, seed); !slices.Equal(order, again) {
			t.Errorf("seed %d gave %v, then %v", seed, order, again)
		}
		first[order[0]] = true
	}
	if len(first) != 2 {
		t.Errorf("the first completion was always %v", first)
	}
}

func TestNotifiesOncePerArming(t *testing.T) {
	r, _, b := fakeRig(t, FakeConfig{})
	x, y := r.pair()
	x.transfer(y, 1)
	if r.readable(0, b) {
		t.Error("notified before Arm")
	}
	y.recv(1, y.memory(1))
	x.send(verbs.Send{ID: 2, Signaled: true})
	r.until("the message", func() { r.turn() }, func() bool { return b.Counters().Receives == 2 })
	r.must(b.Arm())
	if r.readable(0, b) {
		t.Error("notified of a completion that came before Arm")
	}
	y.take(1)
	x.take(1)
	x.transfer(y, 1)
	x.transfer(y, 1)
	if n, err := syscall.Read(b.Descriptors()[0], make([]byte, 8)); n != 1 {
		t.Errorf("read %d notifications: %v", n, err)
	}
}

func TestDarkPathEndsAtSevenRetries(t *testing.T) {
	r, a, b := fakeRig(t, FakeConfig{})
	x, y := r.pair()
	x.transfer(y, 1)
	b.SetDark(true)
	y.recv(1, y.memory(1))
	x.send(verbs.Send{ID: 2})
	start := r.now()
	now := start
	for a.Deadline() != cc.Never {
		now = max(now, a.Deadline())
		a.Flush(now)
	}
	if got, want := now.Sub(start), 8*(4096*time.Nanosecond<<18); got != want {
		t.Errorf("gave up after %v, want %v", got, want)
	}
	x.expect(2, verbs.RetryExceeded)

	b.SetDark(false)
	x, y = r.pair()
	x.transfer(y, 1)
}

func TestWrongPSNIsNeverAcknowledged(t *testing.T) {
	r, _, _ := fakeRig(t, FakeConfig{})
	x, y := r.pair(impatient, func(c *verbs.Connection) { c.SendPSN, c.RecvPSN = 5, 4 })
	y.recv(1, y.memory(1))
	x.send(verbs.Send{ID: 2})
	x.expect(2, verbs.RetryExceeded)
}

func TestDatagramLoss(t *testing.T) {
	r, a, b := fakeRig(t, FakeConfig{DatagramLoss: 0.5})
	x, y := r.datagramEnd(a), r.datagramEnd(b)
	for range 60 {
		y.recv(1, y.memory(verbs.PrefixSize))
		x.send(x.address(verbs.Send{Signaled: true}, y, verbs.Class{}))
	}
	x.take(60)
	if n := b.Counters().Receives; n < 15 || n > 45 {
		t.Errorf("%d of 60 arrived", n)
	}
}

func TestRaise(t *testing.T) {
	r, a, _ := fakeRig(t, FakeConfig{})
	x, _ := r.pair()
	x.recv(1, x.memory(1))
	want := verbs.Event{Kind: verbs.QPFailed, QP: x.Num(), Cause: "test"}
	a.Raise(want)
	if _, shown := a.NextEvent(); shown || !r.readable(0, a) {
		t.Error("an event must wake the user, and show only after Arm or Receive")
	}
	r.must(a.Arm())
	if got, _ := a.NextEvent(); got != want || r.readable(0, a) {
		t.Errorf("after Arm, event = %+v, or the descriptor is still readable", got)
	}
	x.expect(1, verbs.Flushed)

	a.Raise(verbs.Event{Kind: verbs.DeviceFailed})
	x.recv(2, x.memory(1))
	r.expectQuiet()
}

func TestFail(t *testing.T) {
	second := func(_ any, err error) error { return err }
	for op, call := range map[Op]func(x, y *end) error{
		OpRegister: func(x, _ *end) error { return second(x.device.Register([]byte{0})) },
		OpNewCQ:    func(x, _ *end) error { return second(x.device.NewCQ(1)) },
		OpNewQP:    func(x, _ *end) error { return second(x.device.NewQP(verbs.QPConfig{Type: verbs.UD, CQ: x.cq})) },
		OpNewRoute: func(x, y *end) error { return second(x.device.NewRoute(y.device.Info().Address, verbs.Class{})) },
		OpConnect: func(x, y *end) error {
			return x.rig.newEnd(x.device, verbs.RC, usualLimits).Connect(verbs.Connection{Remote: y.device.Info().Address, MTU: 256})
		},
		OpPostSend: func(x, _ *end) error { return second(x.PostSend(nil)) },
		OpPostRecv: func(x, _ *end) error { return second(x.PostRecv(nil)) },
		OpPoll:     func(x, _ *end) error { return second(x.cq.Poll(nil)) },
		OpArm:      func(x, _ *end) error { return x.device.Arm() },
		OpAbort:    func(x, _ *end) error { return x.Abort() },
		OpClose:    func(x, _ *end) error { return x.rig.datagramEnd(x.device).Close() },
	} {
		r, a, _ := fakeRig(t, FakeConfig{})
		x, y := r.pair()
		before := a.Calls(op)
		a.Fail(op, 2)
		errs := []error{call(x, y), call(x, y), call(x, y)}
		if errs[0] != nil || !errors.Is(errs[1], ErrInjected) || errs[2] != nil || a.Calls(op) != before+3 {
			t.Errorf("%s gave %v in %d calls", op, errs, a.Calls(op)-before)
		}
	}
}

func TestMemlock(t *testing.T) {
	r, a, _ := fakeRig(t, FakeConfig{Memlock: 64 << 10})
	memory := make([]byte, 40<<10)
	mr, err := a.Register(memory)
	r.must(err)
	if _, err := a.Register(memory); !errors.Is(err, syscall.ENOMEM) {
		t.Errorf("Register past the limit = %v", err)
	}
	r.must(mr.Close())
	_, err = a.Register(memory)
	r.must(err)
}

type errorLog struct {
	testing.TB
	bytes.Buffer
}

func (l *errorLog) Errorf(format string, args ...any) { fmt.Fprintf(l, format, args...) }

func TestLeaksShow(t *testing.T) {
	r, a, b := fakeRig(t, FakeConfig{})
	x := r.datagramEnd(a)
	route := x.address(verbs.Send{}, x, verbs.Class{}).Route
	mr, err := a.Register(make([]byte, 1))
	r.must(err)
	if got, want := a.Objects(), (Objects{QPs: 1, CQs: 1, MRs: 1, Routes: 1, Locked: pageSize}); got != want {
		t.Errorf("Objects = %+v, want %+v", got, want)
	}
	r.must(errors.Join(x.Close(), x.cq.Close(), route.Close(), mr.Close(), b.Close()))
	if got := a.Objects(); got != (Objects{}) {
		t.Errorf("Objects = %+v after closing all", got)
	}

	log := &errorLog{TB: t}
	a.fabric.Check(log)
	if got := log.String(); !strings.Contains(got, "fake0 is still open") || strings.Contains(got, "fake1") {
		t.Errorf("Check said %q", got)
	}
	r.must(a.Close())
	a.fabric.Check(t)
}

// Each device sleeps on its own descriptors in its own goroutine.
func TestTwoGoroutines(t *testing.T) {
	const rounds = 50
	r, a, _ := fakeRig(t, FakeConfig{})
	r.pair()
	for _, e := range r.ends {
		into := e.memory(1)
		for range rounds {
			e.recv(0, into)
		}
	}
	var wg sync.WaitGroup
	for i, e := range r.ends {
		e.rig = &rig{T: t, a: e.device, start: r.start, ends: []*end{e}}
		wg.Go(func() {
			for round := range rounds {
				e.rig.until("the ball", e.rig.sleepingStep, func() bool { return len(e.done) >= round+i })
				e.send(verbs.Send{})
			}
			e.rig.until("the last send", e.rig.step, func() bool { return e.device.Deadline() == cc.Never })
		})
	}
	wg.Wait()
	if got, want := a.Counters(), (Counters{Sends: rounds, Receives: rounds, Posts: 2 * rounds, Completions: rounds}); got != want || a.fabric.Misuses() != nil {
		t.Errorf("Counters = %+v, misuses %v", got, a.fabric.Misuses())
	}
}

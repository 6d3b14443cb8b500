package verbstest

import (
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func testInfo(r *rig) {
	for _, d := range r.devices() {
		info := d.Info()
		if info.Name == "" || info.MaxCQDepth < 1 || len(d.Descriptors()) == 0 {
			r.Errorf("%+v lacks a name, a completion queue depth or descriptors", info)
		}
		if info.MTU < 256 || info.MTU > 4096 || bits.OnesCount(uint(info.MTU)) != 1 {
			r.Errorf("MTU %d is not a power of two from 256 to 4096", info.MTU)
		}
		switch address := info.Address; {
		case info.InfiniBand:
			if address.LID == 0 {
				r.Errorf("InfiniBand address %+v has no LID", address)
			}
		case !address.GID.IsValid() || address.GID.Is4In6() || address.UDPPort == 0:
			r.Errorf("RoCEv2 address %+v needs an unmapped IP address and a port", address)
		case !info.Soft && address.UDPPort != verbs.RoCEPort:
			r.Errorf("hardware has UDP port %d", address.UDPPort)
		}
	}
}

// Depths are granted; wishes that no device can meet are cut down, not refused.
func testLimits(r *rig) {
	numbers := map[verbs.QPN]bool{}
	for _, kind := range []verbs.QPType{verbs.RC, verbs.UD} {
		for _, wish := range []verbs.Limits{
			{SendDepth: 1, RecvDepth: 1},
			{SendDepth: 100, RecvDepth: 37, SendSGEs: 10000, Inline: 1 << 20},
		} {
			e := r.newEnd(r.a, kind, wish)
			got := e.Limits()
			if got.SendDepth < wish.SendDepth || got.RecvDepth < wish.RecvDepth || got.SendSGEs < 1 || got.Inline < 0 {
				r.Errorf("asked for %+v, got %+v", wish, got)
			}
			if e.Num() > psnMask || numbers[e.Num()] {
				r.Errorf("queue pair number %d is in use, or has over 24 bits", e.Num())
			}
			numbers[e.Num()] = true
		}
	}
	for _, e := range r.ends {
		r.must(e.Close())
		r.must(e.cq.Close())
	}
}

func testRegisterFromAnyGoroutine(r *rig) {
	x, y := r.pair()
	done := make(chan error, 1)
	go func() {
		var errs error
		for range 20 {
			mr, err := r.a.Register(make([]byte, 8192))
			if err == nil {
				err = mr.Close()
			}
			errs = errors.Join(errs, err)
		}
		done <- errs
	}()
	defer func() { r.must(<-done) }()
	for range 10 {
		x.transfer(y, 100)
	}
}

// settle arms the devices until old traffic no longer makes them readable.
func (r *rig) settle() {
	r.Helper()
	r.until("the descriptors to be quiet after Arm", r.step, func() bool {
		r.must(r.a.Arm())
		r.must(r.b.Arm())
		return !r.readable(quietTime, r.a, r.b)
	})
}

// A device that sleeps is woken by a message, after each arming.
func testNotification(r *rig) {
	x, y := r.pair()
	descriptors := slices.Clone(r.b.Descriptors())
	message, into := x.memory(10), y.memory(10)
	for id := range uint64(3) {
		y.recv(id, into)
		r.settle()
		x.send(signalled(id, message))
		r.until("a notification", func() {
			r.a.Receive(r.now())
			r.a.Flush(r.now())
		}, func() bool { return r.readable(time.Millisecond, r.b) })
		y.expectMessage(id, into, 0, message.Data)
		x.expectSent(id)
	}
	if now := r.b.Descriptors(); !slices.Equal(now, descriptors) {
		r.Errorf("descriptors changed from %v to %v", descriptors, now)
	}
}

// Arm loses no completion. Whether it notifies of one depends on the device.
func testArmKeepsCompletions(r *rig) {
	x, y := r.pair()
	message, into := x.memory(10), y.memory(10)
	y.recv(1, into)
	x.send(signalled(2, message))
	r.ends = []*end{x}
	x.expectSent(2)
	r.must(r.b.Arm())
	r.ends = append(r.ends, y)
	y.expectMessage(1, into, 0, message.Data)
}

// sleepingStep is the loop that verbs.Device prescribes, for both devices.
func (r *rig) sleepingStep() {
	r.Helper()
	if traffic := r.turn(); r.poll() || traffic {
		return
	}
	for _, d := range r.devices() {
		r.must(d.Arm())
	}
	if traffic := r.turn(); r.poll() || traffic {
		return
	}
	wait := min(patience, r.deadline().Sub(r.now()))
	if !r.readable(wait, r.devices()...) && wait == patience {
		r.Fatal("work is pending, but no descriptor became readable and no deadline came")
	}
}

// Descriptors and Deadline together never let a user sleep through work, be it
// traffic or a timer.
func testSleepingLoop(r *rig) {
	x, y := r.pair()
	size := 20 * r.mtu()
	message, into := x.memory(size), y.memory(size)
	for id := range uint64(20) {
		y.recv(id, into)
		x.send(signalled(id, message))
		r.until("a message", r.sleepingStep, func() bool { return len(x.done) > 0 && len(y.done) > 0 })
		y.expectMessage(id, into, 0, message.Data)
		x.expectSent(id)
	}

	x, y = r.pair(impatient)
	r.must(y.Close())
	x.send(signalled(1, message))
	r.until("the retry limit", r.sleepingStep, func() bool { return len(x.done) > 0 })
	x.expect(1, verbs.RetryExceeded)
}

func testIdleDeadline(r *rig) {
	x, y := r.pair()
	x.transfer(y, 100)
	r.until("an idle device to have no deadline", r.step, func() bool { return r.deadline() == cc.Never })
}

func testCloseWithPendingWork(r *rig) {
	x, y := r.pair(impatient)
	y.recv(1, y.memory(100))
	r.datagramEnd(r.b).recv(1, y.memory(100))
	_, err := r.b.NewRoute(r.a.Info().Address, verbs.Class{})
	r.mustRoute(err)
	r.must(r.b.Close())
	r.b, r.ends = nil, []*end{x}

	x.send(signalled(2, x.memory(100)))
	x.expect(2, verbs.RetryExceeded)
}

package verbstest

import (
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// An Op names a method that can fail.
type Op string

// The methods of a fake, and of what it makes, that return an error.
const (
	OpRegister  Op = "Register"
	OpNewCQ     Op = "NewCQ"
	OpNewSRQ    Op = "NewSRQ"
	OpNewQP     Op = "NewQP"
	OpNewDomain Op = "NewDomain"
	OpExpose    Op = "Expose"
	OpNewRoute  Op = "NewRoute"
	OpConnect   Op = "Connect"
	OpPostSend  Op = "PostSend"
	OpPostRecv  Op = "PostRecv"
	OpPoll      Op = "Poll"
	OpArm       Op = "Arm"
	OpAbort     Op = "Abort"
	// OpClose is Close of anything. The object is freed even if the call fails.
	OpClose Op = "Close"
)

// ErrInjected is wrapped by the error of a call that [FakeDevice.Fail] chose.
var ErrInjected = errors.New("injected failure")

// A call is the n-th of one method.
type call struct {
	op Op
	n  int
}

// Fail makes the n-th call of op from now fail; 1 is the next one.
func (d *FakeDevice) Fail(op Op, n int) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	d.doomed[call{op, d.calls[op] + n}] = true
}

// During has f run within the next call of op, which is one that takes a NIC's firmware
// milliseconds.
func (d *FakeDevice) During(op Op, f func()) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	d.during[op] = f
}

// Calls returns how often op has been called. After a run without faults, it
// tells how many steps there are to fail in turn.
func (d *FakeDevice) Calls(op Op) int {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	return d.calls[op]
}

// count notes a call, and returns an error if it is to fail.
func (d *FakeDevice) count(op Op) error {
	d.calls[op]++
	if d.doomed[call{op, d.calls[op]}] {
		return fmt.Errorf("%s: call %d of %s: %w", d.info.Name, d.calls[op], op, ErrInjected)
	}
	return nil
}

// admit is count for methods that need their object to be open.
func (d *FakeDevice) admit(op Op, closed bool) error {
	if closed {
		return d.misuse("%s after Close", op)
	}
	return d.count(op)
}

// SetDark cuts or mends the path to and from the device. Its calls go on
// succeeding, as those of a NIC do behind a switch that drops its packets.
func (d *FakeDevice) SetDark(dark bool) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	d.dark = dark
}

// SetDown is SetDark for the device's own interface, of which it tells.
func (d *FakeDevice) SetDown(down bool) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	d.dark, d.down = down, down
	if down {
		d.raise(verbs.Event{Kind: verbs.PortDown})
	} else {
		d.raise(verbs.Event{Kind: verbs.PortUp})
	}
}

// LoseRoute is what Soft-RoCE meets first when its interface is set down, before the event. SetDown ends it.
func (d *FakeDevice) LoseRoute() {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	d.dark, d.down = true, true
}

// Raise queues an asynchronous event. QPFailed also moves its queue pair to the
// error state. DeviceFailed stops them all, and they complete nothing more.
func (d *FakeDevice) Raise(e verbs.Event) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if e.Kind == verbs.DeviceFailed {
		d.dead = true
	}
	for _, qp := range d.qps {
		if d.dead || e.Kind == verbs.QPFailed && e.QP == qp.num {
			qp.fail()
		}
	}
	d.raise(e)
}

// Objects counts what is open on a device. Its zero value means no leak.
type Objects struct {
	QPs, SRQs, CQs, MRs, Routes, Domains int //nolint:revive // queue pairs, not queries per second
	// Locked is the registered memory in bytes, each region in whole pages.
	Locked int64
}

// Objects returns what has been made from the device and not closed.
func (d *FakeDevice) Objects() Objects {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	return d.objects()
}

func (d *FakeDevice) objects() Objects {
	return Objects{QPs: len(d.qps), SRQs: len(d.srqs), CQs: len(d.cqs), MRs: len(d.mrs), Routes: d.routes, Domains: d.domains, Locked: d.locked}
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// eventInterval is how often a user who never sleeps pays a system call to
// learn of events.
const eventInterval = time.Millisecond

var errGone = errors.New("the device has been removed or reset: open it again")

func (d *device) Descriptors() []int {
	return []int{int(d.descriptors[0].Fd), int(d.descriptors[1].Fd)}
}

func (d *device) Receive(now cc.Time) bool {
	if now >= d.nextCheck && d.context != nil {
		d.nextCheck = now.Add(eventInterval)
		for !d.gone && readable(d.descriptors[1:]) {
			d.readEvent()
		}
	}
	return false
}

func (d *device) NextEvent() (verbs.Event, bool) {
	if d.events.Len() == 0 {
		return verbs.Event{}, false
	}
	return d.events.Pop(), true
}

func (d *device) Arm() error {
	if d.context == nil {
		return errClosed
	}
	// Each notification disarms its queue, so this ends.
	for !d.gone && readable(d.descriptors[:]) {
		if d.descriptors[0].Revents != 0 {
			d.readNotification()
		}
		if d.descriptors[1].Revents != 0 {
			d.readEvent()
		}
	}
	if d.gone {
		return d.wrap("arm", errGone)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, cq := range d.cqs {
		if err := cq.arm(); err != nil {
			return err
		}
	}
	return nil
}

func readable(fds []unix.PollFd) bool {
	for {
		if n, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Notifications and events are acknowledged as soon as they are read, because
// destroying their queue would wait for that.
func (d *device) readNotification() {
	results := &d.scratch.results
	if d.call(d.lib.getCQEvent, address(d.channel), address(&results[0]), address(&results[1])) != 0 {
		d.noteGone()
		return
	}
	c := results[0]
	d.call(d.lib.ackCQEvents, c, 1, 0)
	d.mu.Lock()
	defer d.mu.Unlock()
	if cq := d.cqs[handle(c)]; cq != nil {
		cq.armed = false
	}
}

func (d *device) readEvent() {
	var raw cAsyncEvent
	if d.lib.getAsyncEvent(d.context, &raw) != 0 {
		d.noteGone()
		return
	}
	d.lib.ackAsyncEvent(&raw)
	d.handleEvent(raw)
}

// noteGone handles a descriptor that is ready and yet cannot be read.
func (d *device) noteGone() {
	if !d.gone {
		d.gone = true
		d.events.Push(verbs.Event{Kind: verbs.DeviceFailed, Cause: fmt.Sprintf("%s: %v", d.port.Device, errGone)})
	}
}

// meanings leaves out events that need no action, such as a QP's first packet.
var meanings = map[uint32]verbs.Event{
	eventQPFatal:       {Kind: verbs.QPFailed, Cause: "the queue pair had a fatal error"},
	eventQPRequest:     {Kind: verbs.QPFailed, Cause: "the peer sent an invalid request"},
	eventQPAccess:      {Kind: verbs.QPFailed, Cause: "the peer asked for access to memory"},
	eventCQError:       {Kind: verbs.DeviceFailed, Cause: "a completion queue overflowed"},
	eventDeviceFatal:   {Kind: verbs.DeviceFailed, Cause: "the device failed or is being removed"},
	eventPortError:     {Kind: verbs.PortDown, Cause: "the port is down"},
	eventPortActive:    {Kind: verbs.PortChanged, Cause: "the port came up with another address"},
	eventLIDChange:     {Kind: verbs.PortChanged, Cause: "the port's LID changed"},
	eventPartitionKeys: {Kind: verbs.PortChanged, Cause: "the port's partition keys changed"},
	eventGIDChange:     {Kind: verbs.PortChanged, Cause: "the port's GID table changed"},
}

func (d *device) handleEvent(raw cAsyncEvent) {
	e, ownPort := meanings[raw.kind], int(uint32(raw.element)) == d.port.Number
	e.Cause = d.port.Device + ": " + e.Cause
	switch {
	case raw.kind == eventLastReceive:
		if qp := d.qpAt(raw.element); qp != nil && len(qp.drained) < cap(qp.drained) {
			qp.drained <- struct{}{}
		}
	case e.Kind == verbs.QPFailed:
		if qp := d.qpAt(raw.element); qp != nil {
			e.QP = qp.num
			d.events.Push(e)
			qp.noteFailure()
		}
	case e.Kind == verbs.DeviceFailed, ownPort && (e.Kind == verbs.PortDown || e.Kind == verbs.PortChanged && d.moved()):
		d.events.Push(e)
	}
	if ownPort && raw.kind == eventPortActive {
		d.events.Push(verbs.Event{Kind: verbs.PortUp, Cause: d.port.Device + ": the port is up"})
	}
}

// qpAt returns the queue pair that the library has at this address, or nil.
func (d *device) qpAt(element uintptr) *qp {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, qp := range d.qps {
		if address(qp.c) == element {
			return qp
		}
	}
	return nil
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"math"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// These tests cover what only a NIC would reach on a real device.

func TestLoadNamesThePackage(t *testing.T) {
	for _, name := range []string{"libverbatim-absent.so.1", "libc.so.6"} {
		if _, err := load(name); err == nil || !strings.Contains(err.Error(), "install libibverbs1") {
			t.Errorf("load(%s) = %v", name, err)
		}
	}
}

func TestCreateLowersItsWishes(t *testing.T) {
	wish := cQPCap{sendWRs: 100, recvWRs: 50, sendSGEs: 30, recvSGEs: 1, inline: 256}
	for _, test := range []struct {
		sges, inline         uint32 // the device's limits
		errno                syscall.Errno
		wantSGEs, wantInline uint32
		wantErr              error
	}{
		{sges: 30, inline: 256, wantSGEs: 30, wantInline: 256},
		{sges: 27, inline: 1024, errno: syscall.EINVAL, wantSGEs: 22, wantInline: 256},
		{sges: 30, inline: 200, errno: syscall.ENOMEM, wantSGEs: 16, wantInline: 128},
		{sges: 1, inline: 0, errno: syscall.EINVAL, wantSGEs: 1},
		{errno: syscall.EINVAL, wantErr: syscall.EINVAL},
		{sges: 29, inline: 256, errno: syscall.EPERM, wantErr: syscall.EPERM},
	} {
		var errno int32
		d := &device{lib: &library{
			errnoLocation: func() *int32 { return &errno },
			createQP: func(_ handle, attr *cQPInitAttr) *cQP {
				if attr.cap.sendSGEs > test.sges || attr.cap.inline > test.inline {
					errno, attr.cap = int32(test.errno), cQPCap{}
					return nil
				}
				return new(cQP)
			},
		}}
		_, got, err := d.createWithin(cQPInitAttr{cap: wish})
		want := wish
		want.sendSGEs, want.inline = test.wantSGEs, test.wantInline
		if !errors.Is(err, test.wantErr) || err == nil && got != want {
			t.Errorf("%+v: got %+v, %v", test, got, err)
		}
	}
}

func TestPathTo(t *testing.T) {
	ipv4, guid := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::a")
	port := Port{Number: 2, GID: 3}
	roce := &device{port: port, info: verbs.Info{Address: verbs.Address{GID: ipv4}}}
	infiniBand := &device{port: port, info: verbs.Info{InfiniBand: true}}
	virtual := &device{port: port, info: infiniBand.info, portAttr: cPortAttr{flags: portFlagGRHRequired}}
	byIP, byLID := verbs.Address{GID: ipv4, UDPPort: verbs.RoCEPort}, verbs.Address{GID: guid, LID: 7}
	class := verbs.Class{Traffic: 0x6b, ServiceLevel: 5}

	for d, test := range map[*device]struct {
		to              verbs.Address
		global, traffic uint8
	}{roce: {byIP, 1, 0x6a}, infiniBand: {byLID, 0, 0x6b}, virtual: {byLID, 1, 0x6b}} {
		want := cAHAttr{
			dgid: test.to.GID.As16(), dlid: test.to.LID, isGlobal: test.global, trafficClass: test.traffic,
			port: 2, sgidIndex: 3, serviceLevel: 5, hopLimit: hopLimit,
		}
		if got, err := d.pathTo(test.to, class); got != want || err != nil {
			t.Errorf("path to %+v = %+v, %v", test.to, got, err)
		}
	}

	for want, test := range map[string]struct {
		from  *device
		to    verbs.Address
		level uint8
	}{
		"name a RoCE device":        {infiniBand, byIP, 0},
		"name an InfiniBand device": {roce, byLID, 0},
		"reaches only 4791":         {roce, verbs.Address{GID: ipv4, UDPPort: 5000}, 0},
		"one IP version":            {roce, verbs.Address{GID: guid, UDPPort: verbs.RoCEPort}, 0},
		"service level 16":          {roce, byIP, 16},
	} {
		if _, err := test.from.pathTo(test.to, verbs.Class{ServiceLevel: test.level}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTimeoutCode(t *testing.T) {
	const unit = 4096 * time.Nanosecond
	for timeout, want := range map[time.Duration]uint8{0: 1, unit << 14: 14, unit<<14 + 1: 15, math.MaxInt64: 31} {
		if got := timeoutCode(timeout); got != want {
			t.Errorf("timeoutCode(%v) = %d, want %d", timeout, got, want)
		}
	}
}

func TestWorkQueueWraps(t *testing.T) {
	q := newWorkQueue(math.MaxInt32, idRecv, 3)
	q.posted, q.freed = math.MaxUint32, math.MaxUint32
	ids := []uint64{q.stage(0, 10), q.stage(1, 11), q.stage(2, 12)}
	q.posted += 3
	if q.room() != 0 || ids[2]>>idSerialShift != math.MaxInt32 {
		t.Errorf("room %d, IDs %x", q.room(), ids)
	}
	if id := q.complete(ids[1]); id != 11 || q.room() != 2 {
		t.Errorf("completed %d, leaving room for %d", id, q.room())
	}
}

func TestEvents(t *testing.T) {
	const communicationEstablished = 4
	var state uint32
	d := &device{port: Port{Device: "nic0", Number: 2}, lib: &library{
		modifyQP: func(_ *cQP, attr *cQPAttr, _ int32) int32 { state = attr.state; return 0 },
	}}
	d.qps = map[uint32]*qp{1: {device: d, c: new(cQP), num: 17}, 2: {device: d, c: new(cQP), num: 18}}
	failing := address(d.qps[2].c)
	for raw, want := range map[cAsyncEvent]verbs.Event{
		{kind: eventQPFatal, element: failing}:             {Kind: verbs.QPFailed, QP: 18},
		{kind: communicationEstablished, element: failing}: {},
		{kind: eventPortError, element: 0xdead<<32 | 2}:    {Kind: verbs.PortChanged},
		{kind: eventPortError, element: 1}:                 {},
		{kind: eventCQError}:                               {Kind: verbs.DeviceFailed},
	} {
		d.handleEvent(raw)
		got, ok := d.NextEvent()
		if got.Kind != want.Kind || got.QP != want.QP || ok != strings.HasPrefix(got.Cause, "nic0: ") {
			t.Errorf("%+v became %+v", raw, got)
		}
	}
	if state != stateError || d.qps[1].failed {
		t.Error("the queue pair that failed, and no other, must be flushed")
	}
}

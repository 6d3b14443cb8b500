//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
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
	type test struct {
		verbstest.Profile
		wantErr error
	}
	tests := []test{
		{Profile: verbstest.Profile{FakeConfig: verbstest.FakeConfig{SendSGEs: 30, Inline: 200}, Refusal: syscall.ENOMEM}},
		{Profile: verbstest.Profile{FakeConfig: verbstest.FakeConfig{SendSGEs: 1}, Refusal: syscall.EINVAL}},
		{verbstest.Profile{Refusal: syscall.EINVAL}, syscall.EINVAL},
		{verbstest.Profile{FakeConfig: verbstest.FakeConfig{SendSGEs: 1}, Refusal: syscall.EPERM}, syscall.EPERM},
	}
	for _, p := range verbstest.Profiles {
		tests = append(tests, test{Profile: p})
	}
	for _, test := range tests {
		var errno int32
		d := &device{lib: &library{
			errnoLocation: func() *int32 { return &errno },
			createQP: func(_ handle, attr *cQPInitAttr) *cQP {
				if int(attr.cap.sendSGEs) > test.SendSGEs || int(attr.cap.inline) > test.Inline {
					errno, attr.cap = cmp.Or(int32(test.Refusal), errno), cQPCap{}
					return nil
				}
				return new(cQP)
			},
		}}
		for _, wish := range []cQPCap{{sendWRs: 100, recvWRs: 50, sendSGEs: 1, inline: 256}, {sendWRs: 7, sendSGEs: 30}} {
			_, got, err := d.createWithin(d.pd, cQPInitAttr{cap: wish})
			want := wish
			want.sendSGEs, want.inline = got.sendSGEs, min(wish.inline, uint32(test.Inline&^31))
			if !errors.Is(err, test.wantErr) || err == nil && (got != want || 4*got.sendSGEs < 3*min(wish.sendSGEs, uint32(test.SendSGEs))-3) {
				t.Errorf("%+v: got %+v, %v", test, got, err)
			}
		}
	}
}

func TestOneLostARPRequestIsForgiven(t *testing.T) {
	for lost, want := range map[int]error{1: nil, resolveTries: syscall.ETIMEDOUT} {
		var errno int32
		d := &device{context: new(cContext), routes: map[*route]struct{}{}, lib: &library{
			errnoLocation: func() *int32 { return &errno },
			createAH: func(handle, *cAHAttr) handle {
				lost--
				if lost >= 0 {
					errno = int32(syscall.ETIMEDOUT)
					return 0
				}
				return 1
			},
		}}
		d.info.Address = verbs.Address{GID: netip.MustParseAddr("192.0.2.1"), UDPPort: verbs.RoCEPort}
		if _, err := d.NewRoute(d.info.Address, verbs.Class{}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestRetriesLastTheOutage(t *testing.T) {
	for emulated, want := range map[bool]uint8{false: 20, true: 15} {
		var last cQPAttr
		d := &device{info: verbs.Info{Emulated: emulated, InfiniBand: true, MTU: 4096}, lib: &library{
			modifyQP: func(_ *cQP, attr *cQPAttr, _ int32) int32 { last = *attr; return 0 },
		}}
		err := (&qp{device: d, c: new(cQP), kind: verbs.RC}).Connect(verbs.Connection{
			Remote: verbs.Address{LID: 1}, MTU: 4096, Timeout: 130 * time.Millisecond, Outage: 20 * time.Second, Retries: verbs.Forever,
		})
		if err != nil || last.timeout != want {
			t.Errorf("emulated %t: the timeout's code is %d, want %d: %v", emulated, last.timeout, want, err)
		}
	}
}

func TestPathTo(t *testing.T) {
	ipv4, guid := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::a")
	port := Port{Number: 2, GID: 3}
	roce := &device{port: port, info: verbs.Info{Address: verbs.Address{GID: ipv4}}}
	infiniBand := &device{port: port, info: verbs.Info{InfiniBand: true}, portState: portState{gid: guid.Next()}}
	virtual := &device{port: port, info: infiniBand.info, portState: portState{gid: guid, portAttr: cPortAttr{flags: portFlagGRHRequired}}}
	otherSubnet := &device{port: port, info: infiniBand.info, portState: portState{gid: netip.MustParseAddr("fec0:0:0:1::b")}}
	byIP, byLID := verbs.Address{GID: ipv4, UDPPort: verbs.RoCEPort}, verbs.Address{GID: guid, LID: 7}
	class := verbs.Class{Traffic: 0x6b, ServiceLevel: 5}

	for d, test := range map[*device]struct {
		to              verbs.Address
		global, traffic uint8
	}{roce: {byIP, 1, 0x6a}, infiniBand: {byLID, 0, 0x6b}, virtual: {byLID, 1, 0x6b}, otherSubnet: {byLID, 1, 0x6b}} {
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
	var lid uint16
	d := &device{port: Port{Device: "nic0", Number: 2}, info: verbs.Info{Emulated: true}, lib: &library{
		modifyQP:  func(_ *cQP, attr *cQPAttr, _ int32) int32 { state = attr.state; return 0 },
		queryPort: func(_ *cContext, _ uint8, attr *cPortAttr) int32 { attr.lid = lid; return 0 },
		queryGID:  func(_ *cContext, _ uint8, _ int32, gid *[16]byte) int32 { gid[15] = 1; return 0 },
	}}
	d.gid = netip.IPv6Loopback()
	d.qps = map[uint32]*qp{1: {device: d, c: new(cQP), num: 17, drained: make(chan struct{}, 1)}, 2: {device: d, c: new(cQP), num: 18}}
	failing := address(d.qps[2].c)
	for _, test := range []struct {
		raw  cAsyncEvent
		lid  uint16
		want verbs.Event
	}{
		{cAsyncEvent{kind: eventQPFatal, element: failing}, 0, verbs.Event{Kind: verbs.QPFailed, QP: 18}},
		{cAsyncEvent{kind: communicationEstablished, element: failing}, 0, verbs.Event{}},
		{cAsyncEvent{kind: eventLastReceive, element: address(d.qps[1].c)}, 0, verbs.Event{}},
		{cAsyncEvent{kind: eventPortError, element: 1}, 0, verbs.Event{}},
		{cAsyncEvent{kind: eventPortError, element: 2}, 0, verbs.Event{Kind: verbs.PortDown}},
		{cAsyncEvent{kind: eventPortActive, element: 2}, 0, verbs.Event{Kind: verbs.PortUp}},
		{cAsyncEvent{kind: eventGIDChange, element: 2}, 0, verbs.Event{}},
		{cAsyncEvent{kind: eventLIDChange, element: 0xdead<<32 | 2}, 9, verbs.Event{Kind: verbs.PortChanged}},
		{cAsyncEvent{kind: eventLIDChange, element: 1}, 9, verbs.Event{}},
		{cAsyncEvent{kind: eventCQError}, 0, verbs.Event{Kind: verbs.DeviceFailed}},
	} {
		lid = test.lid
		d.handleEvent(test.raw)
		got, ok := d.NextEvent()
		if got.Kind != test.want.Kind || got.QP != test.want.QP || ok != strings.HasPrefix(got.Cause, "nic0: ") {
			t.Errorf("%+v became %+v", test.raw, got)
		}
	}
	if state != stateError || d.qps[1].failed.Load() || len(d.qps[1].drained) != 1 {
		t.Error("the queue pair that failed, and no other, must be flushed, and the other drained")
	}
}

func TestRemoteAddress(t *testing.T) {
	const local = 0x7f12_3456_789a
	for _, c := range []struct {
		size         int
		lowest, want uint64
	}{{1, 0, 0x789a}, {1, 0x789a, 0x789a}, {1, 0x789b, 0x1_789a}, {2 << 20, 0, 0x16_789a}, {1 << 40, 1 << 50, 1<<50 + 0x3456_789a}} {
		if got := remoteAddress(local, c.size, c.lowest); got != c.want {
			t.Errorf("%+v: got %#x", c, got)
		}
	}
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs_test

import (
	"errors"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/rdmatest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// Tests whose names start with TestDevice need a NIC or Soft-RoCE.

func TestDeviceConforms(t *testing.T) {
	rdmatest.Port(t)
	verbstest.Run(t, func(t *testing.T) (a, b verbs.Device) { return rdmatest.Open(t), rdmatest.Open(t) })
}

// A loop is a UD queue pair that sends to itself.
type loop struct {
	cq    verbs.CQ
	qp    verbs.QP
	sends []verbs.Send
	recvs []verbs.Recv
}

// newLoop makes one of everything, and batches longer than one call can take.
func newLoop(d verbs.Device, cqDepth int) (l loop, err error) {
	const depth = 150
	memory := make([]byte, 256)
	mr, err := d.Register(memory)
	if err != nil {
		return l, err
	}
	if l.cq, err = d.NewCQ(cqDepth); err != nil {
		return l, err
	}
	limits := verbs.Limits{SendDepth: depth, RecvDepth: depth, SendSGEs: 8}
	if l.qp, err = d.NewQP(verbs.QPConfig{Type: verbs.UD, CQ: l.cq, Limits: limits}); err != nil {
		return l, err
	}
	route, err := d.NewRoute(d.Info().Address, verbs.Class{})
	gather := slices.Repeat([]verbs.SGE{{Data: memory[:1], Key: mr.Key()}}, min(8, l.qp.Limits().SendSGEs))
	for id := range uint64(depth) {
		l.sends = append(l.sends, verbs.Send{ID: id, Gather: gather, Signaled: id == depth-1, Route: route, RemoteQP: l.qp.Num()})
		l.recvs = append(l.recvs, verbs.Recv{ID: id, Into: verbs.SGE{Data: memory[128:], Key: mr.Key()}})
	}
	return l, err
}

func (l loop) post(t *testing.T) {
	recvs, recvErr := l.qp.PostRecv(l.recvs)
	sends, sendErr := l.qp.PostSend(l.sends)
	if recvs != len(l.recvs) || sends != len(l.sends) || recvErr != nil || sendErr != nil {
		t.Fatalf("posted %d receives (%v) and %d sends (%v)", recvs, recvErr, sends, sendErr)
	}
}

func TestDeviceBatchesWithoutAllocating(t *testing.T) {
	d := rdmatest.Open(t)
	l, err := newLoop(d, 512)
	if err != nil {
		t.Fatal(err)
	}
	done := make([]verbs.Completion, len(l.recvs)+1)
	start := time.Now()
	allocations := testutil.Allocations(0, 20, func() {
		if err := d.Arm(); err != nil {
			t.Fatal(err)
		}
		l.post(t)
		for got := 0; got < len(done); {
			d.Receive(cc.Time(time.Since(start)))
			n, err := l.cq.Poll(done[got:])
			got += n
			if err != nil || time.Since(start) > time.Minute {
				t.Fatalf("after %d completions: %v", got, err)
			}
		}
	})
	for id, c := range slices.DeleteFunc(done, func(c verbs.Completion) bool { return !c.Received }) {
		if c.ID != uint64(id) || c.Status != verbs.Success || c.Length != verbs.PrefixSize+len(l.sends[0].Gather) {
			t.Fatalf("receive %d completed as %+v", id, c)
		}
	}
	// The race detector makes sync.Pool, which purego uses, drop what it is given.
	build, _ := debug.ReadBuildInfo()
	if allocations > 0 && !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Errorf("%v allocations in a round", allocations)
	}
}

func TestDeviceReportsOverrun(t *testing.T) {
	d := rdmatest.Open(t)
	l, err := newLoop(d, 1)
	if err != nil {
		t.Fatal(err)
	}
	l.post(t)
	for start := time.Now(); time.Since(start) < 30*time.Second; time.Sleep(time.Millisecond) {
		d.Receive(cc.Time(time.Since(start)))
		if e, ok := d.NextEvent(); ok && e.Kind == verbs.DeviceFailed {
			return
		}
	}
	t.Error("no event came")
}

func openFiles(t *testing.T) int {
	files, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(files)
}

func TestDeviceLeaksNothingWhenAStepFails(t *testing.T) {
	port := rdmatest.Port(t)
	rdmatest.Open(t) // the library's own descriptors open once
	before := openFiles(t)
	for _, step := range ibverbs.SetUpSteps {
		d, err := ibverbs.OpenFailing(port, step)
		if err == nil {
			_, err = newLoop(d, 512)
			// The kernel refuses to free a domain that anything still uses.
			if err := d.Close(); err != nil {
				t.Errorf("%s: %v", step, err)
			}
		}
		if !errors.Is(err, unix.EIO) || !strings.Contains(err.Error(), port.Device) {
			t.Errorf("%s: got %v", step, err)
		}
		if after := openFiles(t); after != before {
			t.Fatalf("%s: %d descriptors became %d", step, before, after)
		}
	}
}

func TestDeviceRefusesUseAfterClose(t *testing.T) {
	d := rdmatest.Open(t)
	l, err := newLoop(d, 512)
	if err := errors.Join(err, d.Close(), l.qp.Close(), l.cq.Close(), l.sends[0].Route.Close()); err != nil {
		t.Fatal(err)
	}
	second := func(_ any, err error) error { return err }
	d.Receive(1)
	for i, err := range []error{
		second(d.Register([]byte{0})), second(d.NewCQ(1)), second(d.NewQP(verbs.QPConfig{})),
		second(d.NewRoute(d.Info().Address, verbs.Class{})), d.Arm(),
		second(l.qp.PostSend(l.sends)), second(l.qp.PostRecv(l.recvs)), l.qp.Abort(), second(l.cq.Poll(nil)),
	} {
		if err == nil || !strings.Contains(err.Error(), "closed") {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

func TestDeviceOpenNamesTheCause(t *testing.T) {
	good := rdmatest.Port(t)
	for want, port := range map[string]ibverbs.Port{
		"does not see absent0":  {Device: "absent0", Number: 1},
		"query the port":        {Device: good.Device, Number: 200},
		"ports 1 to 255":        {Device: good.Device},
		"no GID at index 254":   {Device: good.Device, Number: good.Number, GID: 254},
		"choose the port again": {Device: good.Device, Number: good.Number, GID: good.GID, Address: netip.IPv6Loopback()},
	} {
		if _, err := ibverbs.Open(port); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDeviceIsListed(t *testing.T) {
	port, info := rdmatest.Port(t), rdmatest.Open(t).Info()
	ports, err := ibverbs.List()
	if !slices.ContainsFunc(ports, func(p ibverbs.PortInfo) bool {
		return p.Device == port.Device && p.Number == port.Number && p.MTU == info.MTU && p.Problem == "" &&
			slices.ContainsFunc(p.GIDs, func(g ibverbs.GID) bool { return g.Address == info.Address.GID })
	}) {
		t.Errorf("%+v is not in %+v, %v", info, ports, err)
	}
}

func TestDeviceNamesTheMemlockLimit(t *testing.T) {
	d := rdmatest.Open(t)
	var saved unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &saved); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: saved.Max}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &saved) }()

	// The kernel is the judge of whether the limit applies to this process.
	limit, unlimited := ibverbs.MemlockLimit()
	_, err := d.Register(make([]byte, 1<<20))
	if unlimited != (err == nil) {
		t.Fatalf("MemlockLimit says unlimited = %t, and Register says %v", unlimited, err)
	}
	if !unlimited && (limit != 64<<10 || !errors.Is(err, unix.ENOMEM) || !strings.Contains(err.Error(), "is 64 KiB; raise it with `ulimit -l")) {
		t.Errorf("limit %d: %v", limit, err)
	}
}

package nictest

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/regiontest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
)

// connectSoftRoCE connects a client on Soft-RoCE to a server on a NIC, or on the same.
func connectSoftRoCE(t *testing.T, both bool, opts ...rpc.DialOption) (n nics, echo func(size int) error) {
	n.near, n.far = devicetest.NewNICs(t, verbstest.FakeConfig{Emulated: true}, verbstest.FakeConfig{Emulated: both})
	address, connect := regiontest.Serve(t, regiontest.Loopback, rpc.Transports(n.far.Devices.Transports()...))
	n.Pair = connect("rc://"+address[0]+"?device=verbs", append(opts, rpc.Transports(n.near.Devices.Transports()...))...)
	ctx := regiontest.Context(t)
	return n, func(size int) error {
		data := make([]byte, size)
		regiontest.Fill(data, uint64(size))
		reply, err := testsvc.NewNotesClient(n.Conn).Unary(ctx, &testsvc.Note{Data: data})
		if err == nil && !bytes.Equal(reply.Data(), data) {
			return errors.New("it came back changed")
		}
		return err
	}
}

func TestCallsOutlastTheInterfaceOfSoftRoCE(t *testing.T) {
	for _, both := range []bool{false, true} {
		n, echo := connectSoftRoCE(t, both)
		device := n.near.Device()
		if both {
			device.During(verbstest.OpAbort, func() { device.SetDown(true) }) // so the first try cannot connect
			n.far.Device().LoseRoute()
		}
		device.LoseRoute()
		var callers sync.WaitGroup
		for _, size := range []int{1, 20 << 10, mib} {
			callers.Go(func() {
				if err := echo(size); err != nil {
					t.Errorf("a call of %d bytes failed: %v", size, err)
				}
			})
		}
		testutil.Eventually(t, "both queue pairs to be stopped", func() bool { return device.Calls(verbstest.OpAbort) >= 2 })
		if both {
			testutil.Eventually(t, "a second try", func() bool { return device.Calls(verbstest.OpAbort) >= 4 })
		}
		device.SetDown(false)
		n.far.Device().SetDown(false)
		callers.Wait()
	}
}

func TestSoftRoCEWithoutARouteEndsItsConnection(t *testing.T) {
	n, echo := connectSoftRoCE(t, false, rpc.PeerTimeout(2*time.Second))
	n.near.Device().LoseRoute()
	if err := echo(1); err == nil || !strings.Contains(err.Error(), "answers over TCP") {
		t.Errorf("got %v", err)
	}
}

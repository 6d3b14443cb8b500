package rpc_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/verbstest"
)

// A nic is one machine's fake hardware.
type nic struct {
	Devices *rdma.Devices
	Prepare func(*verbstest.FakeDevice) error
}

func newNICs(t *testing.T, a, b verbstest.FakeConfig) (near, far *nic) {
	fabric := verbstest.NewFabric(1)
	t.Cleanup(func() { fabric.Check(t) })
	attach := func(config verbstest.FakeConfig) *nic {
		n := &nic{Prepare: func(*verbstest.FakeDevice) error { return nil }}
		n.Devices = &rdma.Devices{Memlock: config.Memlock, Hardware: func() (verbs.Device, error) {
			device := fabric.NewDevice(config)
			return device, n.Prepare(device)
		}}
		return n
	}
	return attach(a), attach(b)
}

package devicetest

import (
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A NIC is one machine's fake hardware. Each opening makes a new fake device.
type NIC struct {
	Devices *rdma.Devices
	// Prepare, if set, sees each device as it is opened. Its error is Open's.
	Prepare func(*verbstest.FakeDevice) error

	mu     sync.Mutex
	opened []*verbstest.FakeDevice
}

// NewNICs returns two machines on a fabric, which is checked for misuse and for
// open devices when the test ends.
func NewNICs(t testing.TB, a, b verbstest.FakeConfig) (client, server *NIC) {
	fabric := verbstest.NewFabric(1)
	t.Cleanup(func() { fabric.Check(t) })
	return newNIC(t, fabric, a), newNIC(t, fabric, b)
}

func newNIC(t testing.TB, fabric *verbstest.Fabric, config verbstest.FakeConfig) *NIC {
	n := new(NIC)
	n.Devices = &rdma.Devices{Memlock: config.Memlock, Hardware: func() (verbs.Device, error) {
		device := fabric.NewDevice(config)
		if n.Prepare != nil {
			if err := n.Prepare(device); err != nil {
				_ = device.Close()
				return nil, err
			}
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		n.opened = append(n.opened, device)
		return tidy{device, t}, nil
	}}
	return n
}

// Device is the one that was opened last.
func (n *NIC) Device() *verbstest.FakeDevice {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.opened[len(n.opened)-1]
}

// Counters sums those of every device that was opened.
func (n *NIC) Counters() (sum verbstest.Counters) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, device := range n.opened {
		sum.Add(device.Counters(), 1)
	}
	return sum
}

// tidy finds leaks that closing the device would hide, and that would pile up on
// a device which other connections keep open.
type tidy struct {
	*verbstest.FakeDevice
	t testing.TB
}

func (d tidy) Close() error {
	if left := d.Objects(); left != (verbstest.Objects{}) {
		d.t.Errorf("%s was closed with %+v still open", d.Info().Name, left)
	}
	return d.FakeDevice.Close()
}

package rdma_test

import (
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A slowResolver is a NIC whose next look-up of an address lasts as long as a function runs.
type slowResolver struct {
	verbs.Device
	meanwhile *atomic.Pointer[func()]
}

func (d slowResolver) NewRoute(to verbs.Address, class verbs.Class) (verbs.Route, error) {
	if f := d.meanwhile.Swap(nil); f != nil {
		(*f)()
	}
	return d.Device.NewRoute(to, class)
}

func TestResolvingAPeerHoldsUpNobodyElse(t *testing.T) {
	for _, name := range []string{"rc", "ud"} {
		t.Run(name, func(t *testing.T) {
			config := verbstest.FakeConfig{Memlock: 8 << 20}
			near, far := devicetest.NewNICs(t, config, config)
			var meanwhile atomic.Pointer[func()]
			open := far.Devices.Hardware
			far.Devices.Hardware = func() (verbs.Device, error) {
				device, err := open()
				return slowResolver{device, &meanwhile}, err
			}
			s := conntest.Listen(t, auto.Config{Transports: far.Devices.Transports()})
			target := auto.Target{Transport: name, Config: auto.Config{
				Options: transports.Options{Device: transports.AnyHardware}, Transports: near.Devices.Transports(),
			}}
			client, server := s.Connect(target)
			var served atomic.Bool
			call := func() {
				conntest.Call(client, server, 64)
				served.Store(true)
			}
			meanwhile.Store(&call)
			s.Connect(target)
			if !served.Load() {
				t.Error("the address was not resolved ahead of connecting")
			}
		})
	}
}

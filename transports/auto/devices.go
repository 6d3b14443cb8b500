package auto

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Devices runs rc and ud on other devices than those which the process shares. Its fields
// must not change once it is in use.
type Devices struct {
	// Wire wraps the socket of each soft device.
	Wire func(softroce.Wire) softroce.Wire
	// Hardware opens a device in place of libibverbs. Memlock is then how many bytes
	// may be registered, and 0 sets no limit.
	Hardware func() (verbs.Device, error)
	Memlock  int64
	// FirstSequence numbers the first packet of each connection, in place of a random number.
	FirstSequence func() uint32

	once    sync.Once
	devices *rdma.Devices
}

// Transport returns "rc" or "ud" on d, to use in place of the registered one.
func (d *Devices) Transport(name string) transports.Transport { return d.shared().Transport(name) }

// Transports returns both on d.
func (d *Devices) Transports() []transports.Transport { return d.shared().Transports() }

func (d *Devices) shared() *rdma.Devices {
	d.once.Do(func() {
		d.devices = &rdma.Devices{Wire: d.Wire, Hardware: d.Hardware, Memlock: d.Memlock, FirstSequence: d.FirstSequence}
	})
	return d.devices
}

package verbstest

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// FakeConfig describes a fake device. The zero value is a modest RoCEv2 NIC.
type FakeConfig struct {
	// MTU defaults to 4096.
	MTU        int
	InfiniBand bool
	// Emulated makes it like Soft-RoCE, on which a send fails while the interface is down.
	Emulated bool
	// SendSGEs is the longest gather list that is granted; 4 by default.
	SendSGEs int
	// Inline is the largest inline send that is granted; 64 by default, and
	// none if negative.
	Inline int
	// MaxQueueDepth and MaxCQDepth default to 8192 and 65536.
	MaxQueueDepth, MaxCQDepth int
	// NoSRQ and NoRoutes leave out shared receive queues and address handles.
	NoSRQ, NoRoutes bool
	// LostQPBits are cleared in the source queue pair of a datagram's completion.
	LostQPBits verbs.QPN
	// Rate and TrafficClass are as in verbs.Info.
	Rate         cc.Rate
	TrafficClass uint8
	// Memlock bounds registered memory in bytes; 0 is no bound.
	Memlock int64
	// DatagramLoss is the share of its UD sends that never arrive.
	DatagramLoss float64
}

// A FakeDevice is a verbs.Device that is as strict as hardware. The methods
// that it adds to that interface may be called from any goroutine.
type FakeDevice struct {
	fabric *Fabric
	config FakeConfig
	info   verbs.Info
	pipe   [2]int       // readable on a notification or an event
	users  atomic.Int32 // goroutines inside methods that admit only one
	node   atomic.Int32

	now             cc.Time // of the latest Flush
	qps             []*fakeQP
	cqs             []*fakeCQ
	srqs            []*fakeSRQ
	mrs             map[uint32]*fakeMR
	windows         map[uint32]*fakeWindow
	routes, domains int
	locked          int64

	events      ring.Queue[verbs.Event]
	shownEvents int // how many of events NextEvent can see
	armed       bool
	notified    bool // the pipe holds a byte

	calls                    map[Op]int
	doomed                   map[call]bool
	during                   map[Op]func()
	counters                 Counters
	accesses                 ring.Queue[access]
	dark, down, dead, closed bool
	delaysWrites             bool
}

var _ verbs.Device = (*FakeDevice)(nil)

// NewDevice adds a device. It panics if the process has no descriptor left.
func (f *Fabric) NewDevice(config FakeConfig) *FakeDevice {
	config.MTU = cmp.Or(config.MTU, 4096)
	config.SendSGEs = cmp.Or(config.SendSGEs, 4)
	config.Inline = max(0, cmp.Or(config.Inline, 64))
	config.MaxQueueDepth = cmp.Or(config.MaxQueueDepth, 8192)
	config.MaxCQDepth = cmp.Or(config.MaxCQDepth, 65536)
	d := &FakeDevice{
		fabric:  f,
		config:  config,
		mrs:     map[uint32]*fakeMR{},
		windows: map[uint32]*fakeWindow{},
		calls:   map[Op]int{},
		doomed:  map[call]bool{},
		during:  map[Op]func(){},
	}
	if err := unix.Pipe(d.pipe[:]); err != nil {
		panic(fmt.Errorf("verbstest: make a device's pipe: %w", err))
	}
	for _, fd := range d.pipe {
		unix.CloseOnExec(fd)
		_ = unix.SetNonblock(fd, true) // cannot fail on a new pipe
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastGID = f.lastGID.Next()
	d.info = verbs.Info{
		Name:         fmt.Sprintf("fake%d", len(f.devices)),
		Address:      verbs.Address{GID: f.lastGID, UDPPort: verbs.RoCEPort},
		MTU:          config.MTU,
		InfiniBand:   config.InfiniBand,
		Emulated:     config.Emulated,
		MaxCQDepth:   config.MaxCQDepth,
		Rate:         config.Rate,
		TrafficClass: config.TrafficClass,
	}
	if config.InfiniBand {
		d.info.Address.LID, d.info.Address.UDPPort = uint16(len(f.devices)+1), 0
	}
	f.devices = append(f.devices, d)
	return d
}

// enter locks the fabric for a method that belongs to one goroutine at a time.
// The lock would hide a second one from the race detector, so they are counted.
func (d *FakeDevice) enter() {
	shared := d.users.Add(1) > 1
	d.fabric.mu.Lock()
	if shared {
		_ = d.misuse("two goroutines use the device at once")
	}
}

func (d *FakeDevice) leave() {
	d.users.Add(-1)
	d.fabric.mu.Unlock()
}

// command locks the fabric for a method that any goroutine may call.
func (d *FakeDevice) command(op Op) (unlock func()) {
	d.fabric.mu.Lock()
	if f := d.during[op]; f != nil {
		delete(d.during, op)
		d.fabric.mu.Unlock()
		f()
		d.fabric.mu.Lock()
	}
	return d.fabric.mu.Unlock
}

// Info implements verbs.Device.
func (d *FakeDevice) Info() verbs.Info { return d.info }

// Receive implements verbs.Device.
func (d *FakeDevice) Receive(cc.Time) bool {
	d.enter()
	defer d.leave()
	d.shownEvents = d.events.Len()
	return false
}

// Flush implements verbs.Device.
func (d *FakeDevice) Flush(now cc.Time) {
	d.enter()
	defer d.leave()
	d.now = now
	if len(d.qps) == 0 {
		return
	}
	first := d.fabric.random.IntN(len(d.qps))
	for i := range d.qps {
		d.qps[(first+i)%len(d.qps)].advance()
	}
}

// Deadline implements verbs.Device.
func (d *FakeDevice) Deadline() cc.Time {
	d.enter()
	defer d.leave()
	deadline := cc.Never
	for _, qp := range d.qps {
		deadline = min(deadline, qp.deadline())
	}
	return deadline
}

// NextEvent implements verbs.Device.
func (d *FakeDevice) NextEvent() (verbs.Event, bool) {
	d.enter()
	defer d.leave()
	if d.shownEvents == 0 {
		return verbs.Event{}, false
	}
	d.shownEvents--
	return d.events.Pop(), true
}

func (d *FakeDevice) raise(e verbs.Event) {
	d.events.Push(e)
	d.notify()
}

// Arm implements verbs.Device.
func (d *FakeDevice) Arm() error {
	d.enter()
	defer d.leave()
	if err := d.admit(OpArm, d.closed); err != nil {
		return err
	}
	if d.notified {
		var b [1]byte
		if _, err := unix.Read(d.pipe[0], b[:]); err != nil {
			return d.misuse("the descriptor was read or closed by its user: %w", err)
		}
	}
	d.armed, d.notified = true, false
	d.shownEvents = d.events.Len()
	return nil
}

func (d *FakeDevice) notify() {
	if d.notified || d.closed {
		return
	}
	d.notified = true
	var b [1]byte
	if _, err := unix.Write(d.pipe[1], b[:]); err != nil {
		_ = d.misuse("the descriptor was closed by its user: %w", err)
	}
}

// Descriptors implements verbs.Device.
func (d *FakeDevice) Descriptors() []int { return []int{d.pipe[0]} }

// Close implements verbs.Device.
func (d *FakeDevice) Close() error {
	d.enter()
	defer d.leave()
	if d.closed {
		return nil
	}
	d.closed = true
	for _, qp := range d.qps {
		qp.closed = true
	}
	for _, cq := range d.cqs {
		cq.closed = true
	}
	for _, srq := range d.srqs {
		srq.closed = true
	}
	clear(d.mrs)
	d.qps, d.cqs, d.srqs, d.routes, d.domains, d.locked = nil, nil, nil, 0, 0, 0
	for _, fd := range d.pipe {
		if err := unix.Close(fd); err != nil {
			_ = d.misuse("the descriptor was closed by its user: %w", err)
		}
	}
	return d.count(OpClose)
}

// checkPath refuses an address or a class that the port cannot send with.
func (d *FakeDevice) checkPath(to verbs.Address, class verbs.Class) error {
	switch {
	case class.ServiceLevel > 15:
		return d.misuse("service level %d is not 0 to 15", class.ServiceLevel)
	case d.info.InfiniBand && to.LID == 0:
		return fmt.Errorf("%s: an InfiniBand port cannot reach a peer without a LID", d.info.Name)
	case !d.info.InfiniBand && (!to.GID.IsValid() || to.UDPPort != verbs.RoCEPort):
		return fmt.Errorf("%s: a RoCEv2 NIC reaches only IP addresses at UDP port %d, not %+v",
			d.info.Name, verbs.RoCEPort, to)
	}
	return nil
}

type fakeRoute struct {
	device *FakeDevice
	to     verbs.Address
	class  verbs.Class
	closed bool
}

// NewRoute implements verbs.Device.
func (d *FakeDevice) NewRoute(to verbs.Address, class verbs.Class) (verbs.Route, error) {
	defer d.command(OpNewRoute)()
	if err := d.admit(OpNewRoute, d.closed); err != nil {
		return nil, err
	}
	if d.config.NoRoutes {
		return nil, fmt.Errorf("%s cannot address datagrams (%w): choose rc", d.info.Name, unix.EOPNOTSUPP)
	}
	class.Traffic = cmp.Or(class.Traffic, d.info.TrafficClass)
	if err := d.checkPath(to, class); err != nil {
		return nil, err
	}
	d.routes++
	return &fakeRoute{device: d, to: to, class: class}, nil
}

func (r *fakeRoute) Close() error {
	d := r.device
	defer d.command(OpClose)()
	if r.closed || d.closed {
		return nil
	}
	r.closed = true
	d.routes--
	return d.count(OpClose)
}

func remove[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"sync"

	"github.com/Mellanox/rdmamap"
	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// errClosed stands between a late call and memory that the library has freed.
var errClosed = errors.New("the device, or what was made from it, is closed")

type device struct {
	lib  *library
	port Port
	info verbs.Info
	attr cDeviceAttr
	portState

	context *cContext // nil once closed
	pd      handle
	channel *cChannel
	scratch *scratch

	// mu guards these. It is never held during a command to the firmware.
	mu         sync.Mutex
	qps        map[uint32]*qp // by serial, as are srqs
	srqs       map[uint32]*srq
	lastSerial uint32
	cqs        map[handle]*cq
	routes     map[*route]struct{}

	descriptors [2]unix.PollFd // of the completion channel, and of events
	events      ring.Queue[verbs.Event]
	nextCheck   cc.Time // when Receive next looks for events
	gone        bool    // the descriptors have failed

	closing sync.RWMutex // keeps Close apart from the making and closing of regions and routes
}

// Open opens a port, with a context and a protection domain of its own.
func Open(port Port) (verbs.Device, error) {
	lib, err := loadLibrary()
	if err != nil {
		return nil, err
	}
	return lib.open(port)
}

func (l *library) open(port Port) (verbs.Device, error) {
	context, err := l.openContext(port.Device)
	if err != nil {
		return nil, err
	}
	d := &device{
		lib: l, port: port, context: context, scratch: new(scratch),
		qps: map[uint32]*qp{}, srqs: map[uint32]*srq{}, cqs: map[handle]*cq{}, routes: map[*route]struct{}{},
	}
	err = d.query()
	if err == nil {
		err = d.allocate()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s port %d: %w", port.Device, port.Number, err), d.Close())
	}
	return d, nil
}

func (l *library) openContext(name string) (*cContext, error) {
	var count int32
	// A kernel without user verbs gives no list, which the error below covers.
	if list := l.getDeviceList(&count); list != nil {
		defer l.freeDeviceList(list)
		for _, device := range array(list, count) {
			if l.getDeviceName(device) != name {
				continue
			}
			context, err := create(l, func() *cContext { return l.openDevice(device) })
			if err != nil {
				return nil, fmt.Errorf("open %s: %w: check that this user can read and write %s/uverbs*, and `ulimit -l`",
					name, err, rdmamap.RdmaDeviceDir)
			}
			return context, nil
		}
	}
	return nil, fmt.Errorf("libibverbs does not see %s: install its driver (ibverbs-providers), run `modprobe ib_uverbs`, "+
		"and pass %s into any container", name, rdmamap.RdmaDeviceDir)
}

// queryMTU asks the device, since sysfs does not show the MTU.
func queryMTU(name string, port int) (int, error) {
	lib, err := loadLibrary()
	if err != nil {
		return 0, err
	}
	context, err := lib.openContext(name)
	if err != nil {
		return 0, err
	}
	defer lib.closeDevice(context)
	var attr cPortAttr
	if err := check(lib.queryPort(context, uint8(port), &attr)); err != nil {
		return 0, fmt.Errorf("query %s port %d: %w", name, port, err)
	}
	return mtuBytes(attr.activeMTU), nil
}

func (d *device) query() error {
	const fix = "`verbatim doctor` lists ports and GIDs"
	port := d.port
	if port.Number < 1 || port.Number > math.MaxUint8 || port.GID < 0 || port.GID > math.MaxUint8 {
		return fmt.Errorf("verbs address ports 1 to 255 and GIDs 0 to 255: %s", fix)
	}
	if err := check(d.lib.queryDevice(d.context, &d.attr)); err != nil {
		return fmt.Errorf("query the device: %w", err)
	}
	var err error
	if d.portState, err = d.queryPort(); err != nil {
		return fmt.Errorf("%w: %s", err, fix)
	}
	if d.portAttr.state != portActive {
		return fmt.Errorf("the port is not active: %s", fix)
	}
	if port.Address.IsValid() && port.Address != d.gid {
		return fmt.Errorf("GID %d has changed from %v to %v: choose the port again", port.GID, port.Address, d.gid)
	}

	sysfs := port.sysfs()
	d.info = verbs.Info{
		Name:       port.Device,
		Address:    verbs.Address{GID: d.gid, LID: d.portAttr.lid},
		MTU:        mtuBytes(d.portAttr.activeMTU),
		InfiniBand: d.portAttr.linkLayer != linkLayerEthernet,
		Rate:       sysfs.readRate(),
		Emulated:   sysfs.emulated(),
		MaxCQDepth: int(d.attr.maxCQE),
	}
	if !d.info.InfiniBand {
		d.info.Address = verbs.Address{GID: d.gid, UDPPort: verbs.RoCEPort}
		d.info.TrafficClass, d.info.ClassOrigin = sysfs.readClass()
	}
	return nil
}

// portState is what the subnet manager or the administrator may change under an open device.
type portState struct {
	portAttr  cPortAttr
	gid       netip.Addr
	pkeyIndex uint16
}

func (d *device) queryPort() (s portState, err error) {
	if err := check(d.lib.queryPort(d.context, uint8(d.port.Number), &s.portAttr)); err != nil {
		return s, fmt.Errorf("query the port: %w", err)
	}
	var raw [16]byte
	failed := d.lib.queryGID(d.context, uint8(d.port.Number), int32(d.port.GID), &raw) != 0
	s.gid = netip.AddrFrom16(raw).Unmap()
	if failed || s.gid.IsUnspecified() {
		return s, fmt.Errorf("there is no GID at index %d", d.port.GID)
	}
	s.pkeyIndex, err = d.port.pkeyIndex()
	return s, err
}

// moved reports whether the port is no longer what was opened.
func (d *device) moved() bool {
	now, err := d.queryPort()
	return err != nil || now.gid != d.gid || now.pkeyIndex != d.pkeyIndex ||
		now.portAttr.lid != d.portAttr.lid || now.portAttr.activeMTU != d.portAttr.activeMTU
}

func (d *device) allocate() (err error) {
	if d.pd, err = create(d.lib, func() handle { return d.lib.allocPD(d.context) }); err != nil {
		return fmt.Errorf("allocate a protection domain: %w", err)
	}
	if d.channel, err = create(d.lib, func() *cChannel { return d.lib.createChannel(d.context) }); err != nil {
		return fmt.Errorf("create a completion channel: %w", err)
	}
	for i, fd := range []int32{d.channel.fd, d.context.asyncFD} {
		d.descriptors[i] = unix.PollFd{Fd: fd, Events: unix.POLLIN}
		if err := unix.SetNonblock(int(fd), true); err != nil {
			return fmt.Errorf("make a descriptor non-blocking: %w", err)
		}
	}
	return nil
}

func (d *device) Info() verbs.Info  { return d.info }
func (d *device) Flush(cc.Time)     {}
func (d *device) Deadline() cc.Time { return cc.Never }

// Close goes from users to what they use, as the library demands.
func (d *device) Close() error {
	d.closing.Lock()
	defer d.closing.Unlock()
	if d.context == nil {
		return nil
	}
	var errs []error
	for _, qp := range d.qps {
		errs = append(errs, qp.Close())
	}
	for _, srq := range d.srqs {
		errs = append(errs, srq.Close())
	}
	for route := range d.routes {
		errs = append(errs, route.destroy())
	}
	for _, cq := range d.cqs {
		errs = append(errs, cq.Close())
	}
	errs = append(errs, d.closeRegions())
	if d.channel != nil {
		errs = append(errs, d.wrap("destroy the completion channel", check(d.lib.destroyChannel(d.channel))))
	}
	if d.pd != 0 {
		errs = append(errs, d.wrap("free the protection domain", check(d.lib.deallocPD(d.pd))))
	}
	errs = append(errs, d.wrap("close", check(d.lib.closeDevice(d.context))))
	d.context = nil
	return errors.Join(errs...)
}

// wrap says what failed, if anything did.
func (d *device) wrap(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s: %w", d.port.Device, action, err)
}

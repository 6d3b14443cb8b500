//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"github.com/ebitengine/purego"
)

// A library holds the functions of libibverbs that set things up. Those of the
// data path are inlines of the header, and are reached through cContext.
type library struct {
	errnoLocation func() *int32

	getDeviceList  func(count *int32) *handle
	freeDeviceList func(list *handle)
	getDeviceName  func(device handle) string
	openDevice     func(device handle) *cContext
	closeDevice    func(*cContext) int32
	queryDevice    func(*cContext, *cDeviceAttr) int32
	queryPort      func(c *cContext, port uint8, attr *cPortAttr) int32
	queryGID       func(c *cContext, port uint8, index int32, gid *[16]byte) int32

	allocPD   func(*cContext) handle
	deallocPD func(pd handle) int32
	regMR     func(pd handle, start *byte, length uintptr, access int32) *cMR
	deregMR   func(*cMR) int32
	createAH  func(pd handle, attr *cAHAttr) handle
	destroyAH func(ah handle) int32

	// regMRAt is nil in a library from before 2019.
	regMRAt func(pd handle, start *byte, length uintptr, address uint64, access int32) *cMR

	createChannel  func(*cContext) *cChannel
	destroyChannel func(*cChannel) int32
	createCQ       func(c *cContext, depth int32, user uintptr, channel *cChannel, vector int32) handle
	destroyCQ      func(cq handle) int32

	createSRQ  func(pd handle, attr *cSRQInitAttr) handle
	destroySRQ func(srq handle) int32

	createQP  func(pd handle, attr *cQPInitAttr) *cQP
	modifyQP  func(qp *cQP, attr *cQPAttr, mask int32) int32
	destroyQP func(*cQP) int32

	attachMcast, detachMcast func(qp *cQP, gid *[16]byte, lid uint16) int32

	getAsyncEvent func(*cContext, *cAsyncEvent) int32
	ackAsyncEvent func(*cAsyncEvent)

	// These run each time a user sleeps, so they go through device.call.
	getCQEvent, ackCQEvents uintptr

	// access is what memory is registered for.
	access int32
}

var loadLibrary = sync.OnceValues(func() (*library, error) { return load("libibverbs.so.1") })

func load(name string) (*library, error) {
	const fix = "install libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL)"
	so, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("libibverbs did not load (%w): %s", err, fix)
	}
	// Without remote access flags, no key that a peer guesses is of any use.
	l := &library{access: accessLocalWrite}
	// Relaxed ordering speeds up a NIC's writes, and data is read only after its completion.
	// A library with this function drops the flag where the kernel lacks it.
	if _, err := purego.Dlsym(so, "ibv_reg_mr_iova2"); err == nil {
		l.access |= accessRelaxedOrdering
	}
	if function, err := purego.Dlsym(so, "ibv_reg_mr_iova"); err == nil {
		purego.RegisterFunc(&l.regMRAt, function)
	}
	for symbol, field := range map[string]any{
		"__errno_location":         &l.errnoLocation,
		"ibv_get_device_list":      &l.getDeviceList,
		"ibv_free_device_list":     &l.freeDeviceList,
		"ibv_get_device_name":      &l.getDeviceName,
		"ibv_open_device":          &l.openDevice,
		"ibv_close_device":         &l.closeDevice,
		"ibv_query_device":         &l.queryDevice,
		"ibv_query_port":           &l.queryPort,
		"ibv_query_gid":            &l.queryGID,
		"ibv_alloc_pd":             &l.allocPD,
		"ibv_dealloc_pd":           &l.deallocPD,
		"ibv_reg_mr":               &l.regMR,
		"ibv_dereg_mr":             &l.deregMR,
		"ibv_create_ah":            &l.createAH,
		"ibv_destroy_ah":           &l.destroyAH,
		"ibv_create_comp_channel":  &l.createChannel,
		"ibv_destroy_comp_channel": &l.destroyChannel,
		"ibv_create_cq":            &l.createCQ,
		"ibv_destroy_cq":           &l.destroyCQ,
		"ibv_create_srq":           &l.createSRQ,
		"ibv_destroy_srq":          &l.destroySRQ,
		"ibv_create_qp":            &l.createQP,
		"ibv_modify_qp":            &l.modifyQP,
		"ibv_destroy_qp":           &l.destroyQP,
		"ibv_attach_mcast":         &l.attachMcast,
		"ibv_detach_mcast":         &l.detachMcast,
		"ibv_get_async_event":      &l.getAsyncEvent,
		"ibv_ack_async_event":      &l.ackAsyncEvent,
		"ibv_get_cq_event":         &l.getCQEvent,
		"ibv_ack_cq_events":        &l.ackCQEvents,
	} {
		function, err := purego.Dlsym(so, symbol)
		if err != nil {
			return nil, fmt.Errorf("%s lacks %s: %s", name, symbol, fix)
		}
		if raw, ok := field.(*uintptr); ok {
			*raw = function
		} else {
			purego.RegisterFunc(field, function)
		}
	}
	return l, nil
}

// noErrno is the error of a driver that fails without setting errno.
const noErrno = syscall.EIO

// create calls a function that fails by returning null and setting errno, which
// belongs to the thread and which purego does not fetch on Linux.
func create[T comparable](l *library, function func() T) (T, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	errno := l.errnoLocation()
	*errno = int32(noErrno)
	var null T
	if object := function(); object != null {
		return object, nil
	}
	return null, syscall.Errno(*errno)
}

// check turns the result of a function that returns an errno into an error.
// Some drivers negate it.
func check(result int32) error {
	if result == 0 {
		return nil
	}
	return syscall.Errno(max(result, -result))
}

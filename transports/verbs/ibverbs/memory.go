//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// regions is the set of open *region. It is global so that a device which is
// dropped without Close cannot write to memory that has been collected.
var regions sync.Map

type region struct {
	device *device
	mr     *cMR
	key    uint32
	pin    runtime.Pinner
}

func (d *device) Register(b []byte) (verbs.MR, error) {
	r, err := d.register(d.pd, b, func() *cMR { return d.lib.regMR(d.pd, &b[0], uintptr(len(b)), d.lib.access) })
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (d *device) register(pd handle, b []byte, regMR func() *cMR) (*region, error) {
	d.closing.RLock()
	defer d.closing.RUnlock()
	if d.context == nil || pd == 0 {
		return nil, errClosed
	}
	if len(b) == 0 {
		return nil, errors.New("cannot register no memory")
	}
	mr, err := create(d.lib, regMR)
	if err != nil {
		return nil, d.wrap(fmt.Sprintf("register %d bytes", len(b)), blameMemlock(err))
	}
	r := &region{device: d, mr: mr, key: mr.lkey}
	r.pin.Pin(&b[0])
	regions.Store(r, nil)
	return r, nil
}

// blameMemlock explains an error that the memlock limit can cause: ENOMEM, or
// EPERM when the limit is zero.
func blameMemlock(err error) error {
	limit, unlimited := MemlockLimit()
	if unlimited || !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) {
		return err
	}
	return fmt.Errorf("%w: the memlock limit is %d KiB; raise it with `ulimit -l unlimited` "+
		"(memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for systemd, --ulimit memlock=-1 for Docker)",
		err, limit>>10)
}

func (r *region) Key() uint32 { return r.key }

func (r *region) Close() error {
	r.device.closing.RLock()
	defer r.device.closing.RUnlock()
	return r.deregister()
}

func (r *region) deregister() error {
	if _, open := regions.LoadAndDelete(r); !open {
		return nil
	}
	d := r.device
	err := errClosed
	if d.context != nil {
		err = check(d.lib.deregMR(r.mr))
	}
	if err != nil {
		regions.Store(r, nil) // the device may still write to it
		return d.wrap("deregister memory", err)
	}
	r.pin.Unpin()
	return nil
}

func (d *device) closeRegions() (err error) {
	for key := range regions.Range {
		if r := key.(*region); r.device == d {
			err = errors.Join(err, r.deregister())
		}
	}
	return err
}

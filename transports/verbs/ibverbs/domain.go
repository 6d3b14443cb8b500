//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// mostReads is as many as any NIC needs to fill its link.
const mostReads = 128

// A domain is a protection domain beside the device's own, whose memory has no remote key that works.
type domain struct {
	device *device
	pd     handle // 0 once closed
}

func (d *device) MaxReads() int { return int(min(d.attr.maxReadsServed, d.attr.maxReads, mostReads)) }

// Node returns the device's NUMA node.
func (d *device) Node() int {
	text, _ := os.ReadFile(filepath.Join(rdmamap.RdmaClassDir, d.port.Device, "device/numa_node")) // a virtual one has none
	if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return node
	}
	return arenas.NoNode
}

func (d *device) NewDomain() (verbs.Domain, error) {
	d.closing.RLock()
	defer d.closing.RUnlock()
	if d.context == nil {
		return nil, errClosed
	}
	pd, err := create(d.lib, func() handle { return d.lib.allocPD(d.context) })
	if err != nil {
		return nil, d.wrap("make a protection domain", err)
	}
	return &domain{d, pd}, nil
}

// Expose does without relaxed ordering, since no completion here follows a WRITE.
func (p *domain) Expose(b []byte, lowest uint64, readable, writable bool) (verbs.RemoteMR, error) {
	lib := p.device.lib
	if lib.regMRAt == nil {
		return nil, errors.New("libibverbs lacks ibv_reg_mr_iova: install rdma-core 25 or later")
	}
	var access int32
	if readable {
		access |= accessRemoteRead
	}
	if writable {
		access |= accessRemoteWrite | accessLocalWrite
	}
	var start uint64
	r, err := p.device.register(p.pd, b, func() *cMR {
		start = remoteAddress(uint64(address(&b[0])), len(b), lowest)
		return lib.regMRAt(p.pd, &b[0], uintptr(len(b)), start, access)
	})
	if err != nil {
		return nil, err
	}
	return window{r, verbs.Remote{Address: start, Key: r.mr.rkey}}, nil
}

// remoteAddress keeps the place of memory within its page, as the kernel demands. It does so for
// any huge page that the memory could fill too, since a NIC then needs fewer translations.
func remoteAddress(local uint64, size int, lowest uint64) uint64 {
	const largestPage, largestHugePage = 64 << 10, 1 << 30
	page := min(max(uint64(1)<<bits.Len(uint(size)), largestPage), largestHugePage)
	return lowest + (local-lowest)%page
}

func (p *domain) Close() error {
	d, pd := p.device, p.pd
	d.closing.RLock()
	defer d.closing.RUnlock()
	p.pd = 0
	if d.context == nil || pd == 0 {
		return nil
	}
	return d.wrap("free a protection domain", check(d.lib.deallocPD(pd)))
}

type window struct {
	*region
	start verbs.Remote
}

func (w window) Start() verbs.Remote { return w.start }

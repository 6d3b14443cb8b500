package rdma

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// A region is an eighth of the memlock limit, within these bounds: the limit is
	// for the whole process, and for the device's queues too.
	minRegion = 16 << 10
	maxRegion = 16 << 20
	// maxPool bounds what traffic may have a process register.
	maxPool = 1 << 30
	// A region that has been unused for between one and two of shrinkEvery is given back.
	shrinkEvery = 10 * time.Second
	// pollerMemlock is the part of the limit that earns a NIC another poller. Each has
	// its own pool, which it cannot lend to another, and registers mem.Alloc's anew.
	pollerMemlock = 4 * verbs.AmpleMemlock
)

// Memory hands out buffers that a device can use. It is safe for concurrent use.
type Memory struct {
	arena   *mem.Arena // nil if the device needs no registration
	device  verbs.Device
	adopted adoptions
	arenas  *registrations
	region  int
	limit   int64
	// registered is the size of the pools of all the devices that share the limit.
	registered *atomic.Int64
	background func(func())

	// grow is held while the pool changes its size, and guards shrinker. That is set while the pool
	// is larger than it was before traffic had it grow, but never in virtual time.
	grow     sync.Mutex
	shrinker *time.Timer
	realTime bool
	growing  atomic.Bool
	// refused is the smallest region that traffic has asked for in vain.
	refused atomic.Int64
}

func (m *Memory) init(device verbs.Device, memlock int64, background func(func())) {
	m.arena = mem.NewArena(func(b []byte) (mem.Region, error) {
		region, err := device.Register(b)
		if err == nil {
			m.registered.Add(int64(len(b)))
		}
		return region, err
	})
	m.region = 1 << (bits.Len64(uint64(min(max(memlock/8, minRegion), maxRegion))) - 1)
	m.device, m.limit, m.registered, m.background = device, memlock, new(atomic.Int64), background
	m.adopted.regions = make(map[*byte]verbs.MR)
	m.refused.Store(math.MaxInt64)
}

func (m *Memory) close() error {
	m.arenas.close()
	m.grow.Lock()
	defer m.grow.Unlock()
	m.refused.Store(0)
	if m.shrinker != nil {
		m.shrinker.Stop()
	}
	size, _ := m.arena.Usage()
	m.registered.Add(-int64(size))
	return errors.Join(m.arena.Close(), m.adopted.close())
}

// Scarce reports whether connections should make do with less.
func (m *Memory) Scarce() bool { return m.arena != nil && m.limit < verbs.AmpleMemlock }

// Reserve returns the buffers that a connection cannot work without, one for each
// size, or none. It may register memory, and so must not be called while polling.
func (m *Memory) Reserve(sizes []int) ([]*mem.Buffer, error) {
	// A hopeless attempt would use up the limit, of which a NIC's queues need a part.
	var total int64
	for _, size := range sizes {
		total += int64(size)
	}
	if m.arena != nil && total > m.limit {
		return nil, fmt.Errorf("a connection needs %d KiB of registered memory, and the memlock limit is %d KiB; "+
			"raise it with ulimit -l, or LimitMEMLOCK under systemd", total>>10, m.limit>>10)
	}
	m.grow.Lock()
	defer m.grow.Unlock()
	buffers := make([]*mem.Buffer, 0, len(sizes))
	for _, size := range sizes {
		b, err := m.reserve(size)
		if err != nil {
			for _, b := range buffers {
				b.Release()
			}
			return nil, err
		}
		buffers = append(buffers, b)
	}
	return buffers, nil
}

func (m *Memory) reserve(size int) (*mem.Buffer, error) {
	if m.arena == nil {
		return mem.Get(size), nil
	}
	for region := max(m.region, size); ; {
		if b := m.arena.Get(size, 0); b != nil {
			return b, nil
		}
		if err := m.arena.Grow(region); err != nil {
			region /= 2
			if region < size {
				return nil, err
			}
		}
	}
}

// Spare returns a buffer that a connection can do without, or nil if the pool is
// low. The pool then grows in the background, if it may.
func (m *Memory) Spare(size int) *mem.Buffer {
	if m.arena == nil {
		return mem.Get(size)
	}
	b := m.arena.Get(size, m.region/8)
	if b == nil {
		m.growFor(size)
	}
	return b
}

// Needed returns a buffer from the part of the pool that Spare leaves, or nil.
func (m *Memory) Needed(size int) *mem.Buffer { return m.arena.Get(size, 0) }

// growFor leaves half of the limit to the device's queues and to new connections.
func (m *Memory) growFor(size int) {
	region := int64(max(m.region, 1<<bits.Len(uint(max(size, 1)-1))))
	if region >= m.refused.Load() || m.registered.Load()+region > min(m.limit/2, maxPool) || m.growing.Swap(true) {
		return
	}
	m.background(func() {
		defer m.growing.Store(false)
		m.grow.Lock()
		defer m.grow.Unlock()
		before, _ := m.arena.Usage()
		if m.arena.Grow(int(region)) != nil {
			m.refused.Store(region)
		} else if m.realTime && m.shrinker == nil {
			m.shrinker = time.AfterFunc(shrinkEvery, func() { m.shrinkTowards(before) })
		}
	})
}

// shrinkTowards gives back the unused regions, and comes again while the pool is above floor.
func (m *Memory) shrinkTowards(floor int) {
	m.grow.Lock()
	defer m.grow.Unlock()
	freed, _ := m.arena.Shrink() // closing the device frees what this could not
	if freed > 0 {
		m.registered.Add(-int64(freed))
		m.refused.Store(math.MaxInt64)
	}
	if size, _ := m.arena.Usage(); size > floor {
		m.shrinker.Reset(shrinkEvery)
	} else {
		m.shrinker = nil
	}
}

// Any returns a buffer that the device can use if there is one to spare, and
// otherwise an ordinary one.
func (m *Memory) Any(size int) *mem.Buffer {
	if b := m.Spare(size); b != nil {
		return b
	}
	return mem.Get(size)
}

// SGE describes data, which lies in owner or, if that is nil, in ordinary memory.
// It returns false if the device cannot use that memory.
func (m *Memory) SGE(data []byte, owner *mem.Buffer) (verbs.SGE, bool) {
	if m.arena == nil || owner == nil {
		return verbs.SGE{Data: data}, m.arena == nil
	}
	key, ok := owner.Key(m.arena)
	return verbs.SGE{Data: data, Key: key}, ok
}

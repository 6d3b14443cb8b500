package rdma

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func TestPoolShrinksWhenTrafficHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const memlock, size = 8 << 20, 256 << 10
		device := verbstest.NewFabric(1).NewDevice(verbstest.FakeConfig{Memlock: memlock})
		a := NewAdapter(device, memlock)
		defer a.Close()
		m := &a.Memory
		m.realTime = true
		reserved, err := m.Reserve([]int{size})
		if err != nil {
			t.Fatal(err)
		}
		defer reserved[0].Release()
		idle := device.Objects().Locked
		for range 2 {
			var burst []*mem.Buffer
			for range memlock / size {
				burst = append(burst, m.Spare(size))
			}
			time.Sleep(5 * shrinkEvery)
			if locked := device.Objects().Locked; locked != memlock/2 {
				t.Fatalf("in a burst, %d bytes are registered", locked)
			}
			for _, b := range burst {
				b.Release()
			}
			time.Sleep(3 * shrinkEvery)
			m.grow.Lock()
			if locked := device.Objects().Locked; locked != idle || m.shrinker != nil {
				t.Errorf("after a burst, %d bytes are registered where %d were, or the timer runs", locked, idle)
			}
			m.grow.Unlock()
		}
	})
}

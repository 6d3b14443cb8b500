package verbstest

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func TestFakeConforms(t *testing.T) {
	configs := map[string]FakeConfig{
		"Default":    {},
		"InfiniBand": {InfiniBand: true, MTU: 2048},
		"Meagre":     {MTU: 256, SendSGEs: 1, Inline: -1, MaxCQDepth: 256, Memlock: 4 << 20},
	}
	for _, p := range Profiles {
		configs[p.Name] = p.FakeConfig
	}
	for name, config := range configs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var seed uint64
			Run(t, func(*testing.T) (a, b verbs.Device) {
				seed++
				fabric := NewFabric(seed)
				return fabric.NewDevice(config), fabric.NewDevice(config)
			})
		})
	}
}

package feed

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

func TestMulticastKeepsToItsAdaptersBurst(t *testing.T) {
	w, timing := newWorld(t, 1, 1, netem.Faults{}), flow.Software
	adapter := w.adapters[0]
	adapter.Timing = &timing
	w.write(make([]byte, 64<<10))
	for _, timing.Burst = range []int{0, 1} {
		adapter.Flush(w.network.Now())
		if sent := w.sender.Stats().Packets; sent != uint64(timing.Burst) {
			t.Errorf("a burst of %d bytes has %d packets", timing.Burst, sent)
		}
	}
}

package softroce

import (
	"net/netip"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

func TestOneHostCannotCrowdOutAnothersFragments(t *testing.T) {
	var r reassembly
	halves := roce.Fragment{Count: 2, Size: 8}
	modest, greedy := netip.MustParseAddrPort("10.0.0.1:1"), netip.MustParseAddr("10.0.0.2")
	const count = maxPartial / 4
	for number := range roce.PSN(count) {
		r.add(partialID{number, halves, modest}, 0, []byte("left"), 0)
	}
	for i := range 10 * maxPartial {
		r.add(partialID{roce.PSN(i), halves, netip.AddrPortFrom(greedy, uint16(i))}, 0, []byte("junk"), 0)
	}
	for number := range roce.PSN(count) {
		w := r.add(partialID{number, halves, modest}, 1, []byte("over"), 0)
		if w == nil || string(w.data[:halves.Size]) != "leftover" {
			t.Fatalf("packet %d was lost or changed", number)
		}
	}
	if len(r.partials) != maxPartial-count || len(r.held) != 1 {
		t.Errorf("%d packets are left, of %v", len(r.partials), r.held)
	}
}

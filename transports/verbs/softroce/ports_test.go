package softroce_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func TestEachPathKeepsAPortOfItsOwn(t *testing.T) {
	a, b := listen(t, loopbacks["IPv4"]), listen(t, loopbacks["IPv4"])
	defer a.Close()
	defer b.Close()
	paths := map[uint16]uint8{a.Addr().Port(): 0}
	for _, path := range []uint8{0, 255, 1, 255, 1, 0} {
		if err := a.Send(0, &softroce.Batch{To: b.Addr(), Path: path, Pieces: [][]byte{{path}}, Segment: 1, Size: 1}); err != nil {
			t.Fatal(err)
		}
		var got softroce.Datagrams
		testutil.Eventually(t, "a datagram", func() (ok bool) { got, ok = b.Receive(0); return ok })
		if other, seen := paths[got.From.Port()]; seen && other != path || got.From.Addr() != a.Addr().Addr() {
			t.Errorf("path %d came from %v, beside %v", path, got.From, paths)
		}
		paths[got.From.Port()] = path
	}
	if len(paths) != 3 {
		t.Errorf("three paths used the ports %v", paths)
	}
}

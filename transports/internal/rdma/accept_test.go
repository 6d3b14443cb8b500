package rdma

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

func TestCommonPartition(t *testing.T) {
	type keys = []ibverbs.PKey
	for _, c := range []struct {
		own, peer keys
		want      [2]ibverbs.PKey
		refused   bool
	}{
		{},
		{own: keys{0xffff}, peer: keys{0x7fff, 0x8001}, want: [2]ibverbs.PKey{0xffff, 0x7fff}},
		{own: keys{0x7fff, 0x8001, 0x8002}, peer: keys{0x7fff, 0x0002}, want: [2]ibverbs.PKey{0x8002, 0x0002}},
		{own: keys{0x7fff, 0x8001}, peer: keys{0x7fff, 0x8002}, refused: true},
	} {
		own, peer, err := commonPartition(c.own, c.peer)
		if got := [2]ibverbs.PKey{own, peer}; got != c.want || (err != nil) != c.refused {
			t.Errorf("%v and %v gave %v, %v", c.own, c.peer, got, err)
		}
	}
}

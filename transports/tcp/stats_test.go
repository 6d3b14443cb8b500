package tcp

import (
	"math"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
)

func TestCountsOutlastTheKernelsWrapping(t *testing.T) {
	var k kernelStats
	k.update(1, tcpinfo.Flow{Segments: math.MaxUint32, Resent: math.MaxUint32, Spurious: math.MaxUint32})
	k.update(2, tcpinfo.Flow{Segments: 30, Resent: 20, Spurious: 10})
	if s := k.stats; s.Packets != 1<<32+30 || s.Retransmissions != 1<<32+20 || s.Spurious != 1<<32+10 {
		t.Errorf("got %+v", s)
	}
}

package softroce_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func TestListenNamesTheCause(t *testing.T) {
	taken := listen(t, loopbacks["IPv4"])
	defer taken.Close()
	for addr, want := range map[netip.AddrPort]string{
		taken.Addr():                         "is taken",
		netip.MustParseAddrPort("0.0.0.0:0"): "one interface",
		{}:                                   "one interface",
	} {
		if _, err := softroce.Listen(addr); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Listen(%v): %v, want an error with %q", addr, err, want)
		}
	}
}

func TestSecondCloseSparesTheNextSocket(t *testing.T) {
	first := listen(t, loopbacks["IPv4"])
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	next := listen(t, loopbacks["IPv4"])
	if first.Close() == nil {
		t.Error("the second Close succeeded")
	}
	if err := next.Close(); err != nil {
		t.Error(err)
	}
}

// BenchmarkLoopback runs both ends on one goroutine. Their clock is virtual, so
// it shows the processor's cost of recovery and not the waits.
func BenchmarkLoopback(b *testing.B) {
	for _, m := range []mode{gbn, irn} {
		for _, loss := range []float64{0, 0.01} {
			b.Run(fmt.Sprintf("%s/loss=%v", m.name, loss), func(b *testing.B) {
				ip := loopbacks["IPv4"]
				r := newSocketRig(b, listen(b, ip), listen(b, ip))
				r.faults.Set(netem.Faults{Loss: loss})
				x, y := r.pair(m, func(c *verbs.Connection) { c.MTU, c.Flow.Path.MaxWindow = 4096, 512<<10 })
				send := []verbs.Send{{Gather: []verbs.SGE{{Data: noise}}, Signaled: true}}
				recv := []verbs.Recv{{Into: verbs.SGE{Data: make([]byte, len(noise))}}}
				post := func(_ int, err error) { r.must(err) }
				b.SetBytes(int64(len(noise)))
				for b.Loop() {
					post(y.PostRecv(recv))
					post(x.PostSend(send))
					y.expect(0, verbs.Success)
					x.expect(0, verbs.Success)
				}
				if lost := r.faults.Counts().LostData; lost > 0 {
					b.ReportMetric(float64(x.Stats().Retransmissions)/float64(lost), "resent/lost")
				}
			})
		}
	}
}

package softroce_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A crowd of connections must leave time to receive, and must not delay datagrams,
// whose memory is their owner's again after one Flush.
func TestOneFlushSendsEveryDatagramAndSomeConnections(t *testing.T) {
	const crowd = 3 * wheel.MaxRun
	r := newRig(t, 1)
	route, err := r.a.NewRoute(r.b.Info().Address, verbs.Class{})
	r.must(err)
	for range crowd {
		x, _ := r.pair(modes[0])
		x.send(1, r.bytes(8))
		_, err := r.a.newEnd(verbs.UD).PostSend([]verbs.Send{{Route: route, RemoteQP: 1}})
		r.must(err)
	}
	datagrams, others := 0, 0
	r.a.filter.pass = func(packet []byte) bool {
		if roce.Opcode(packet[0]) == roce.UDSendOnly {
			datagrams++
		} else {
			others++
		}
		return false
	}
	for flush := 1; flush <= crowd/wheel.MaxRun; flush++ {
		now := r.network.Now()
		if r.a.Deadline() > now {
			t.Fatalf("flush %d is not due", flush)
		}
		r.a.Flush(now)
		if datagrams != crowd || others != flush*wheel.MaxRun {
			t.Fatalf("%d flushes sent %d datagrams and %d other packets", flush, datagrams, others)
		}
	}
}

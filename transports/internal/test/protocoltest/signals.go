package protocoltest

import (
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// Signals checks that telemetry, source ports and priority show on the wire for the
// controllers that use them, and for no other.
func Signals(t *testing.T, p rdma.Protocol) {
	const priority = 184
	type seen struct{ telemetry, paths, priority bool }
	for _, test := range []struct {
		controller string
		params     cc.Params
		scheme     string
		want       seen
	}{
		{cc.Default, nil, "", seen{}},
		{"hpcc", nil, "", seen{telemetry: true}},
		{"udmp", nil, "", seen{paths: true}},
		{"udmp", nil, "gbn", seen{}},
		{"udmp", cc.Params{"paths": "1"}, "", seen{}},
		{"pcrp", nil, "", seen{}},
		{"pcrp", cc.Params{"priority_tclass": "184"}, "", seen{priority: true}},
	} {
		t.Run(test.controller, func(t *testing.T) {
			w := NewWorld(t, p, netem.Faults{})
			var got seen
			w.spy = func(b *softroce.Batch) {
				got.telemetry = got.telemetry || roce.Telemetry(b.Join(nil)[:b.Segment]) != nil
				got.paths, got.priority = got.paths || b.Path != 0, got.priority || b.Class&^3 == priority
			}
			client, _ := w.Connect(test.controller, test.params, test.scheme)
			client.Send(NewSource(1).Body(mib)...)
			w.Deliver(10 * time.Millisecond)
			if stats := client.Link.Stats(); got != test.want || stats.Retransmissions+stats.Dropped > 0 {
				t.Errorf("with %v, saw %+v, want %+v; %+v", test.params, got, test.want, stats)
			}
		})
	}
}

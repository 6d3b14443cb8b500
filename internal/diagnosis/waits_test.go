package diagnosis

import (
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// A proxy's own call is younger than the one that it serves, and so is the last to count as slow.
func TestAProxyIsAVictimBeforeItsOwnCallCountsAsSlow(t *testing.T) {
	const long = 20 * DefaultSlow
	inHandler := func(side snapshot.Side, server string, d time.Duration) snapshot.Call {
		wait := &snapshot.Wait{Stage: snapshot.Handler, At: snapshot.ServerSide, For: d}
		return snapshot.Call{Ends: snapshot.Ends{Side: side, Server: server}, Method: "/kv.Store/Get", Wait: wait}
	}
	report := Analyse(Input{Slow: DefaultSlow, Sources: []Source{
		{Now: &snapshot.Process{Calls: []snapshot.Call{
			inHandler(snapshot.ServerSide, "proxy:1", long+time.Millisecond), inHandler(snapshot.ClientSide, "store:1", long-time.Millisecond),
		}}},
		{Now: &snapshot.Process{Calls: []snapshot.Call{inHandler(snapshot.ServerSide, "store:1", long)}}},
	}})
	if report.Cause != SlowHandler || report.Blamed != "store:1" {
		t.Errorf("got %+v, want the store's handler", report)
	}
}

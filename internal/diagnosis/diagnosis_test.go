package diagnosis

import (
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// These are the cases that real processes show only by chance. Those of cmd/internal/diagnose and sim have the rest.

var (
	atClient = snapshot.Ends{Side: snapshot.ClientSide, Client: "c:1", Server: "s:2"}
	atServer = atClient.Mirror()
)

func with(ends snapshot.Ends, way string, silent time.Duration, t snapshot.Traffic) *snapshot.Process {
	return &snapshot.Process{Connections: []snapshot.Connection{{Ends: ends, Way: way, Silent: silent, Traffic: t}}}
}

func sent(packets, resent uint64) snapshot.Traffic {
	return snapshot.Traffic{Packets: packets, Retransmissions: resent}
}

func overTCP(silent time.Duration, resent, spurious uint64) *snapshot.Process {
	return with(atClient, "tcp", silent, snapshot.Traffic{Packets: 1000, Retransmissions: resent, Spurious: spurious})
}

func slowest(stage snapshot.Stage, ago time.Duration) snapshot.Call {
	c := snapshot.Call{Ends: atClient, Ago: ago}
	c.Times[stage] = time.Second
	return c
}

// ranks makes a job whose ranks have each computed and waited for so many milliseconds, ten times.
func ranks(times ...[2]time.Duration) (sources []Source) {
	for i, t := range times {
		r := snapshot.Rank{Rank: i, Ranks: len(times)}
		for n := range uint64(10) {
			r.Operations = append(r.Operations, snapshot.Operation{Number: n + 1, Before: t[0] * time.Millisecond, Took: t[1] * time.Millisecond})
		}
		sources = append(sources, Source{Now: &snapshot.Process{Ranks: []snapshot.Rank{r}}})
	}
	return sources
}

func TestVerdicts(t *testing.T) {
	client := func(packets, resent uint64) Source {
		return Source{Now: with(atClient, "rc", 0, sent(packets, resent))}
	}
	server := func(duplicates uint64) Source {
		return Source{Now: with(atServer, "rc", 0, snapshot.Traffic{Duplicates: duplicates})}
	}
	calls := func(c ...snapshot.Call) []Source { return []Source{{Now: &snapshot.Process{Slowest: c}}} }
	lossyJob := ranks([2]time.Duration{5, 5}, [2]time.Duration{5, 5})
	lossyJob[1].Now.Ranks[0].Flows = []snapshot.Flow{{To: 0, Traffic: sent(100, 10)}}
	gaveUp := slowest(snapshot.Connecting, 0)
	gaveUp.Abandoned = true
	connectedSince := with(atClient, "tcp", 0, sent(0, 0))
	connectedSince.Slowest = []snapshot.Call{gaveUp}
	group := func(first, second snapshot.Lateness) []Source {
		members := []snapshot.Member{{Target: "m:1", Address: "m:1"}, {Target: "m:2", Address: "m:2", Lateness: second}}
		return []Source{{Now: &snapshot.Process{Groups: []snapshot.Group{{Members: members, FirstAnswers: first}}}}}
	}
	quick, slow := snapshot.Lateness{Answers: 1000, Sum: time.Second}, snapshot.Lateness{Answers: 30, Sum: time.Second}
	stalled := snapshot.Lateness{Answers: 1000, Sum: time.Second, Worst: time.Second, WorstAgo: 10 * time.Second}
	handler := func(address string, mean time.Duration) []snapshot.Method {
		return []snapshot.Method{{Ends: snapshot.Ends{Side: snapshot.ServerSide, Server: address}, Calls: 30, Times: snapshot.Times{snapshot.Handler: 30 * mean}}}
	}
	proxy := group(slow, quick)[0]
	proxy.Now.Methods = handler("p:1", 35*time.Millisecond)
	member := Source{Now: &snapshot.Process{Methods: handler("m:1", 33*time.Millisecond)}}
	waitedForItsOwn := func(d time.Duration) []Source {
		c := slowest(snapshot.Quota, 0)
		c.Stream, c.ClientQuota = true, d
		return calls(c)
	}
	older := slowest(snapshot.Handler, time.Minute)
	older.Times[snapshot.Handler] = time.Hour
	for name, c := range map[string]struct {
		sources []Source
		cause   Cause
		blamed  string
	}{
		"needed resends":   {[]Source{client(1000, 30), server(15)}, PacketLoss, "s:2"},
		"needless resends": {[]Source{client(1000, 80), server(79)}, None, ""},
		"a few, unchecked": {[]Source{client(1000, 10)}, None, ""},
		"many, unchecked":  {[]Source{client(1000, 30)}, PacketLoss, "s:2"},
		"a few over TCP":   {[]Source{{Now: with(atClient, "tcp", 0, sent(1000, 10))}}, PacketLoss, "s:2"},
		"loss that is over": {
			[]Source{{Earlier: with(atClient, "tcp", 0, sent(1000, 500)), Now: with(atClient, "tcp", 0, sent(9000, 500))}}, None, "",
		},
		"silence, and resends for it": {[]Source{{Now: with(atClient, "rc", time.Second, sent(100, 20))}}, FrozenServer, "s:2"},
		"silence of one that runs":    {[]Source{{Now: with(atClient, "rc", time.Second, sent(100, 20))}, server(0)}, DeadPath, "s:2"},
		"silence of a kernel": {
			[]Source{{Earlier: with(atClient, "tcp", 0, sent(9, 1)), Now: with(atClient, "tcp", time.Second, sent(9, 3))}}, DeadPath, "s:2",
		},
		"a silent client":         {[]Source{{Now: with(atServer, "shm", time.Second, sent(0, 0))}}, FrozenClient, "c:1"},
		"only a silent page":      {[]Source{{Name: "p", Silent: time.Second}}, FrozenServer, "p"},
		"a slow network":          {calls(slowest(snapshot.Network, 0)), Unknown, "s:2"},
		"a long queue":            {calls(slowest(snapshot.Queue, 0)), BusyServer, "s:2"},
		"the present comes first": {calls(slowest(snapshot.Quota, time.Minute), slowest(snapshot.Handler, 0)), SlowHandler, "s:2"},
		"an older, slower call":   {calls(older, slowest(snapshot.Quota, time.Minute), slowest(snapshot.Handler, 0)), SlowHandler, "s:2"},

		"needless resends over TCP":    {[]Source{{Now: overTCP(0, 80, 79)}}, None, ""},
		"needless ones, while watched": {[]Source{{Earlier: overTCP(0, 0, 0), Now: overTCP(0, 80, 79)}}, None, ""},
		"needed ones among them":       {[]Source{{Now: overTCP(0, 80, 40)}}, PacketLoss, "s:2"},
		"silence, and a needless one":  {[]Source{{Earlier: overTCP(0, 1, 0), Now: overTCP(time.Second, 2, 1)}}, FrozenServer, "s:2"},

		"a slow connect":               {calls(slowest(snapshot.Connecting, 0)), SlowConnection, "s:2"},
		"a connect that never was":     {calls(gaveUp), NoConnection, "s:2"},
		"a connect that came too late": {[]Source{{Now: connectedSince}}, SlowConnection, "s:2"},
		"a slow connect is over":       {calls(slowest(snapshot.Connecting, 0), slowest(snapshot.Queue, 0)), BusyServer, "s:2"},

		"mostly the client's quota": {waitedForItsOwn(900 * time.Millisecond), FullQuota, "c:1"},
		"mostly the server's quota": {waitedForItsOwn(100 * time.Millisecond), FullQuota, "s:2"},

		"a healthy group":               {group(quick, quick), None, ""},
		"a slow member":                 {group(quick, slow), LaggingReplica, "m:2"},
		"a member that stalled":         {group(quick, stalled), LaggingReplica, "m:2"},
		"slow members, unread":          {group(slow, quick), Unknown, "the group of m:1, m:2"},
		"a proxy to them":               {[]Source{proxy}, Unknown, "the group of m:1, m:2"},
		"a proxy to them, and a member": {[]Source{proxy, member}, SlowHandler, "m:1"},

		"the later of two ranks":  {ranks([2]time.Duration{5, 46}, [2]time.Duration{50, 1}), LateRank, "rank 1"},
		"nobody waits for it":     {ranks([2]time.Duration{5, 1}, [2]time.Duration{50, 1}, [2]time.Duration{5, 1}), None, ""},
		"a small share of a step": {ranks([2]time.Duration{1000, 50}, [2]time.Duration{1040, 10}, [2]time.Duration{1000, 50}), None, ""},
		"a link between ranks":    {lossyJob, PacketLoss, "the link between ranks 0 and 1"},
	} {
		if r := Analyse(Input{Sources: c.sources, Slow: DefaultSlow}); r.Cause != c.cause || r.Blamed != c.blamed {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}

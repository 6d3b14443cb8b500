package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// keepsHandling reports whether handlers have taken long in all, and go on being called.
func keepsHandling(p *snapshot.Process) bool {
	return slices.ContainsFunc(p.Methods, func(m snapshot.Method) bool { return m.Times[snapshot.Handler] >= long && m.Ago < time.Second })
}

func TestASlowHandler(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "30ms")
	client := start(t, "caller", server.address)
	s := await(t, func(p pages) bool { return keepsHandling(p[0]) && keepsHandling(p[1]) }, client, server)
	for _, sources := range [][]diagnosis.Source{s, s[:1], s[1:]} {
		expect(t, diagnosis.SlowHandler, server.address, "testsvc.Notes/Unary", sources...)
	}
}

// hangs reports whether calls have been in handlers at every process, for about as long.
func hangs(all pages) bool {
	var times []time.Duration
	for _, p := range all {
		times = append(times, waited(p, snapshot.Handler))
	}
	return slices.Min(times) >= max(long, slices.Max(times)*3/4)
}

func TestAHandlerThatHangsBehindAnother(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "1h")
	proxy := start(t, "proxy", "tcp://"+server.address)
	s := await(t, hangs, start(t, "caller", proxy.address), proxy, server)
	expect(t, diagnosis.SlowHandler, proxy.address, "in the handler", s[0])
	expect(t, diagnosis.SlowHandler, server.address, "in the handler", s...)
}

func TestAHandlerThatHangsBehindAGroup(t *testing.T) {
	t.Parallel()
	member := start(t, "server", "1h")
	proxy := start(t, "group proxy", member.address)
	start(t, "caller", proxy.address)
	s := await(t, hangs, proxy, member)
	alone := diagnose(diagnosis.DefaultSlow, s[0])
	if alone.Cause == diagnosis.SlowHandler {
		t.Errorf("the proxy is blamed: %+v", alone)
	}
	expectAmong(t, alone, diagnosis.Unknown, "the group of "+member.address, "Add their URLs")
	expect(t, diagnosis.SlowHandler, member.address, "no member's answer", s...)
}

// fullOfHandlers reports whether running handlers hold memory for which other calls wait.
func fullOfHandlers(p *snapshot.Process) bool {
	return waited(p, snapshot.Quota) >= long && waited(p, snapshot.Handler) >= long
}

func TestAFullQuota(t *testing.T) {
	t.Parallel()
	server := start(t, "small server", "1h")
	client := start(t, "uploader", server.address)
	s := await(t, func(p pages) bool { return fullOfHandlers(p[0]) && fullOfHandlers(p[1]) }, client, server)
	expect(t, diagnosis.FullQuota, server.address, " of testsvc.Notes/Unary. Raise rpc.MaxMemory", s...)
	expect(t, diagnosis.FullQuota, server.address, "for room. Raise rpc.MaxMemory", s[0])
}

func TestAFullQuotaOverHTTP2(t *testing.T) {
	t.Parallel()
	server := start(t, "small HTTP/2 server", "1h")
	start(t, "HTTP/2 uploader", server.address)
	s := await(t, func(p pages) bool { return fullOfHandlers(p[0]) }, server)
	expect(t, diagnosis.FullQuota, server.address, " of testsvc.Notes/Unary. Raise rpc.MaxMemory", s...)
}

func TestAnUnreadStream(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "0s")
	client := start(t, "idle reader", server.address)
	held := func(p pages) bool { return min(waited(p[0], snapshot.Unread), waited(p[1], snapshot.Credit)) >= long }
	for _, s := range await(t, held, client, server) {
		expect(t, diagnosis.UnreadStream, "127.0.0.1", "The client at", s)
	}
}

func TestPacketLoss(t *testing.T) {
	t.Parallel()
	server := start(t, "lossy server", "0s")
	client := start(t, "caller", "rc://"+server.address+"?device=soft")
	s := await(t, func(p pages) bool {
		return len(p[0].Connections) == 1 && len(p[1].Connections) == 1 && p[0].Connections[0].Retransmissions >= p[1].Connections[0].Duplicates+10
	}, client, server)
	expectIn(t, diagnose(time.Hour, s...), diagnosis.PacketLoss, server.address, "resent")
}

func TestAFrozenServer(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "0s")
	all := []player{server, start(t, "caller", "rc://"+server.address+"?device=soft"), start(t, "caller", "tcp://"+server.address)}
	await(t, func(p pages) bool { return len(p[0].Methods) > 0 && len(p[1].Methods) > 0 }, all[1:]...)
	if err := server.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	expect(t, diagnosis.FrozenServer, server.address, "no answer came", awaitStopped(t, hasSilentPeer, all...)...)
}

func TestAServerThatComesLate(t *testing.T) {
	t.Parallel()
	server := prepare(t, "server") // its port is open, and does not answer yet
	client := start(t, "caller", server.address)
	s := await(t, func(p pages) bool { return waited(p[0], snapshot.Connecting) >= long }, client)
	expect(t, diagnosis.NoConnection, server.address, "waiting for a connection", s...)

	fmt.Fprintln(server.in, "0s")
	r := diagnose(diagnosis.DefaultSlow, await(t, func(p pages) bool { return len(p[0].Methods) > 0 }, client)...)
	if strings.Contains(fmt.Sprint(r), string(diagnosis.NoConnection)) {
		t.Errorf("with a connection, got %+v", r)
	}
	expectAmong(t, r, diagnosis.SlowConnection, server.address, "has since been made")
}

func TestALaggingReplica(t *testing.T) {
	t.Parallel()
	quick, slow, stuck := start(t, "server", "0s"), start(t, "server", "50ms"), start(t, "server", "1h")
	ofOne, ofAll := start(t, "writer", "1 "+quick.address+" "+stuck.address), start(t, "writer", "2 "+quick.address+" "+slow.address)
	s := await(t, func(p pages) bool {
		return len(p[0].Groups) == 1 && p[0].Groups[0].Members[1].Lag >= long && waited(p[1], snapshot.Handler) >= long
	}, ofOne, stuck)
	expect(t, diagnosis.LaggingReplica, stuck.address, "behind the others", s[0])
	expect(t, diagnosis.LaggingReplica, stuck.address, "The handler of testsvc.Notes/Unary is slow", s...)

	s = await(t, func(p pages) bool {
		return len(p[0].Groups) == 1 && p[0].Groups[0].Members[1].Sum >= long && p[0].Groups[0].Members[1].Mean() >= 2*diagnosis.DefaultSlow
	}, ofAll)
	expectAmong(t, diagnose(diagnosis.DefaultSlow, s...), diagnosis.LaggingReplica, slow.address, "lags")
}

// waitsInOperation reports whether a rank has long been in one.
func waitsInOperation(p *snapshot.Process) bool {
	return len(p.Ranks) == 1 && slices.ContainsFunc(p.Ranks[0].Operations, func(op snapshot.Operation) bool { return op.Unfinished && op.Took >= long })
}

// finished adds up a rank's first n operations. It reports false if there are fewer.
func finished(p *snapshot.Process, n int) (sum snapshot.Operation, ok bool) {
	if len(p.Ranks) == 0 || len(p.Ranks[0].Operations) < n {
		return sum, false
	}
	for _, op := range p.Ranks[0].Operations[:n] {
		sum.Before, sum.Took, sum.Unfinished = sum.Before+op.Before, sum.Took+op.Took, op.Unfinished
	}
	return sum, !sum.Unfinished
}

func TestALateRank(t *testing.T) {
	t.Parallel()
	// The event is that the others have waited for about as long as rank 2 has computed. A stall in
	// the first operation, which the ranks do not enter together, can hide that for a while.
	s := await(t, func(all pages) bool {
		n := 0
		for !slices.ContainsFunc(all, func(p *snapshot.Process) bool { _, ok := finished(p, n+1); return !ok }) {
			n++
		}
		late, _ := finished(all[2], n)
		return late.Before >= 2*long && !slices.ContainsFunc([]int{0, 1, 3}, func(rank int) bool {
			other, _ := finished(all[rank], n)
			return other.Took-late.Took < late.Before*3/4 || all[rank].Ranks[0].Idle >= long
		})
	}, startJob(t, "0s", "0s", "100ms", "0s")...)
	expect(t, diagnosis.LateRank, "rank 2", "which is late", s...)
	expect(t, diagnosis.Unknown, "", "could not be read, such as rank 2", s[:2]...)
}

func TestARankThatNeverComes(t *testing.T) {
	t.Parallel()
	inSecond := func(p *snapshot.Process) bool { return waitsInOperation(p) && len(p.Ranks[0].Operations) == 2 }
	s := await(t, func(p pages) bool {
		return inSecond(p[0]) && inSecond(p[2]) && len(p[1].Ranks) == 1 && p[1].Ranks[0].Idle >= long+max(p[0].Ranks[0].Operations[1].Before, p[2].Ranks[0].Operations[1].Before)
	}, startJob(t, "0s", "1h", "0s")...)
	expect(t, diagnosis.LateRank, "rank 1", "has not entered allreduce number 2", s...)
}

func TestAStoppedRank(t *testing.T) {
	t.Parallel()
	ranks := startJob(t, "10ms", "10ms", "10ms")
	s := await(t, func(all pages) bool {
		return !slices.ContainsFunc(all, func(p *snapshot.Process) bool { _, ok := finished(p, 3); return !ok })
	}, ranks...)
	expectIn(t, diagnose(time.Second, s...), diagnosis.None, "", "it is rank 0 of 3")
	if err := ranks[0].Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	expect(t, diagnosis.DeadHost, "rank 0", "no answer came", awaitStopped(t, waitsInOperation, ranks...)...)
}

func TestAHealthyRun(t *testing.T) {
	t.Parallel()
	server := start(t, "server", "0s")
	s := await(t, func(p pages) bool {
		return len(p[0].Connections) == 3 && len(p[1].Methods) > 0 && len(p[2].Calls) > 0 && len(p[3].Groups) > 0 && p[3].Groups[0].Position > 10
	}, server, start(t, "caller", server.address), start(t, "reader", server.address), start(t, "writer", "1 "+server.address))
	// A loaded machine really delays calls by more than the default threshold.
	expectIn(t, diagnose(time.Second, s...), diagnosis.None, "", "has 3 connections")
}

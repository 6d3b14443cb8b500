//go:build linux

package soak

import (
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"
)

// An event is something that a soak counts.
type event string

// Every soak has more rounds until each of these has happened.
var required = []event{
	"unary calls", "payload calls", "downloads", "uploads", "chats", "calls as futures",
	"calls on rc", "calls on ud", "calls on tcp", "calls on shm", "calls on a Conn", "calls on a Client",
	"calls with default requests", "calls with borrowed requests", "calls with TLS",
	"group calls by switch", "group calls by multicast", "group calls by chain", "group calls by fanout",
	"borrowed replies", "replies into the caller's buffer", "requests from rpc.Alloc",
	"handlers that slept", "handlers that computed", "handlers that failed", "requests retained",
	"messages checked", "bytes checked", "empty messages", "messages over half the largest",
	"calls cancelled", "calls past their deadline", "connections dialled", "packets lost",
	"ranges moved", "checks for late writes", "collective calls",
	"servers killed", "servers shut down", "servers stopped",
	"clients killed", "clients stopped", "switches killed", "switches stopped", "ranks killed", "ranks stopped",
}

// A soak of a minute or more also needs these, and each workload on each carrier.
var requiredAtLength = []event{
	"calls on two devices", "transfers on two devices",
	"regions of a client", "regions of a server", "regions in rpc.NewArena", "regions in rpc.RegisterArena", "regions on the heap",
	"transfers cancelled", "transfers past their deadline", "transfers revoked", "writes after one that failed",
	"allreduces by doubling", "allreduces by rabenseifner", "allreduces by ring", "allreduces by rail", "allreduces by switch",
	"reduce-scatters", "allgathers", "broadcasts", "all-to-alls", "barriers",
	"collective jobs", "ranks told of a cancellation", "ranks told of the killed one",
}

// These depend on which call meets which fault.
var incidental = []event{
	"groups dialled", "calls ended by Close", "calls lost with a server", "calls refused by a server that left",
	"dials that met an outage", "groups whose mode failed its probe", "answers lost with a member", "quorums missed",
	"joins that met a fault",
}

// A workload is counted for each carrier, which is a transport with or without TLS.
type workload string

const (
	calls        workload = "calls"
	groupCalls   workload = "group calls"
	regionReads  workload = "region reads"
	regionWrites workload = "region writes"
	collectives  workload = "collectives"
)

var workloads = []workload{calls, groupCalls, regionReads, regionWrites, collectives}

// carriers has a route for each.
var carriers = func() (routes []route) {
	for _, d := range []frontend{plain, sealed} {
		for _, transport := range transportNames {
			routes = append(routes, route{transport: transport, frontend: d})
		}
	}
	return routes
}()

func (w workload) on(r route) event { return event(string(w) + " over " + r.carrier()) }

var carried = func() (all []event) {
	for _, w := range workloads {
		for _, r := range carriers {
			all = append(all, w.on(r))
		}
	}
	return all
}()

const mostEvents = 256

var eventIndex = func() map[event]int {
	index := make(map[event]int)
	for i, e := range slices.Concat(required, requiredAtLength, incidental, carried) {
		index[e] = i
	}
	return index
}()

func (b *board) counter(e event) *atomic.Int64 {
	i, ok := eventIndex[e]
	if !ok {
		failf("there is no event %q", e)
	}
	return &b.counts[i]
}

func (b *board) count(e event) { b.counter(e).Add(1) }

// missing returns the events that a soak needs, and that have yet to happen.
func (b *board) missing(duration time.Duration) []event {
	wanted := slices.Clone(required)
	if duration >= time.Minute {
		wanted = slices.Concat(required, requiredAtLength, carried)
	}
	return slices.DeleteFunc(wanted, func(e event) bool { return b.counter(e).Load() > 0 })
}

// writeCounts writes two tables, with tabs between their cells.
func (b *board) writeCounts(table io.Writer) {
	for _, e := range slices.Concat(required, requiredAtLength, incidental) {
		fmt.Fprintf(table, "%s\t%d\n", e, b.counter(e).Load())
	}
	fmt.Fprint(table, "\nsucceeded over")
	for _, r := range carriers {
		fmt.Fprintf(table, "\t%s", r.carrier())
	}
	for _, w := range workloads {
		fmt.Fprintf(table, "\n%s", w)
		for _, r := range carriers {
			fmt.Fprintf(table, "\t%d", b.counter(w.on(r)).Load())
		}
	}
	fmt.Fprint(table, "\n")
}

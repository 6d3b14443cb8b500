//go:build linux

package soak

import (
	"slices"
	"sync/atomic"
)

// An event is something that a soak counts.
type event string

// A soak has more rounds until each of these has happened.
var required = [...]event{
	"unary calls", "payload calls", "downloads", "uploads", "chats",
	"calls on rc", "calls on ud", "calls on tcp", "calls on shm", "calls on a Conn", "calls on a Client",
	"calls with default requests", "calls with borrowed requests", "calls with TLS",
	"group calls by switch", "group calls by multicast", "group calls by chain", "group calls by fanout",
	"borrowed replies", "replies into the caller's buffer", "requests from rpc.Alloc",
	"handlers that slept", "handlers that computed", "handlers that failed", "requests retained",
	"messages checked", "bytes checked", "empty messages", "messages over half the largest",
	"calls cancelled", "calls past their deadline", "connections dialled", "packets lost",
	"servers killed", "servers shut down", "servers stopped",
	"clients killed", "clients stopped", "switches killed", "switches stopped",
}

// These depend on which call meets which fault.
var incidental = [...]event{
	"groups dialled", "calls ended by Close", "calls lost with a server", "calls refused by a server that left",
	"dials that met an outage", "groups whose mode failed its probe", "answers lost with a member", "quorums missed",
}

var events = slices.Concat(required[:], incidental[:])

func (b *board) counter(e event) *atomic.Int64 { return &b.counts[slices.Index(events, e)] }
func (b *board) count(e event)                 { b.counter(e).Add(1) }

// missing returns the required events that have yet to happen.
func (b *board) missing() []event {
	return slices.DeleteFunc(slices.Clone(required[:]), func(e event) bool { return b.counter(e).Load() > 0 })
}

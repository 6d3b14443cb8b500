package observe

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/internal/spin"
)

const (
	// The calls that have ended are kept by generation, for one or two of those.
	generation = 30 * time.Second
	maxSlowest = 32
	maxMethods = 512
)

// A tally is of one generation. Each Ago in it is the time at which a call ended.
type tally struct {
	number  time.Duration
	slowest []snapshot.Call // first
	methods map[methodKey]*snapshot.Method
}

type methodKey struct {
	snapshot.Ends
	name string
}

var recent struct {
	sync.Mutex
	tallies [2]tally
}

func slowestFirst(a, b snapshot.Call) int { return cmp.Compare(b.Delay(), a.Delay()) }

// Record notes a call that was timed, and has just ended.
func Record(call snapshot.Call) {
	recent.Lock()
	defer recent.Unlock()
	call.Ago = spin.Now()
	number := call.Ago / generation
	t := &recent.tallies[number%2]
	if t.number != number || t.methods == nil {
		*t = tally{number: number, methods: make(map[methodKey]*snapshot.Method)}
	}
	if i, _ := slices.BinarySearchFunc(t.slowest, call, slowestFirst); i < maxSlowest && call.Delay() > 0 {
		t.slowest = slices.Insert(t.slowest[:min(len(t.slowest), maxSlowest-1)], i, call)
	}
	if !call.Stream && call.Times[snapshot.Connecting] == 0 { // the rest of such a call is recorded apart
		key := methodKey{snapshot.Ends{Side: call.Side, Server: call.Server}, call.Method}
		addMethod(t.methods, key, snapshot.Method{Calls: 1, Times: call.Times, Ago: call.Ago})
	}
}

func addMethod(to map[methodKey]*snapshot.Method, key methodKey, more snapshot.Method) {
	m := to[key]
	if m == nil && len(to) == maxMethods {
		return
	} else if m == nil {
		m = &snapshot.Method{Ends: key.Ends, Name: key.name}
		to[key] = m
	}
	m.Calls, m.Times, m.Ago = m.Calls+more.Calls, m.Times.Plus(more.Times), max(m.Ago, more.Ago)
}

// Recent returns the slowest of the recent calls, and the sums of all that were timed.
func Recent() (slowest []snapshot.Call, methods []snapshot.Method) {
	recent.Lock()
	defer recent.Unlock()
	present, sums := spin.Now(), make(map[methodKey]*snapshot.Method)
	for _, t := range recent.tallies {
		if t.number >= present/generation-1 {
			slowest = append(slowest, t.slowest...)
			for key, m := range t.methods {
				addMethod(sums, key, *m)
			}
		}
	}
	slices.SortFunc(slowest, slowestFirst)
	slowest = slowest[:min(len(slowest), maxSlowest)]
	for i := range slowest {
		slowest[i].Ago = present - slowest[i].Ago
	}
	for _, m := range sums {
		m.Ago = present - m.Ago
		methods = append(methods, *m)
	}
	slices.SortFunc(methods, func(a, b snapshot.Method) int { return cmp.Compare(b.Times.Total(), a.Times.Total()) })
	return slowest, methods
}

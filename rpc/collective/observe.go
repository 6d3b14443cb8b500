package collective

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
)

// The page of package debug has the operations that ended in the last shownFor, up to maxShown, and
// the busiest maxFlows links.
const shownFor, maxShown, maxFlows = time.Minute, 256, 64

// show puts this rank on that page until the job ends.
func (c *Comm) show() {
	context.AfterFunc(c.life, observe.Show(func(p *snapshot.Process) {
		r := snapshot.Rank{Job: c.roster.Name, Rank: c.rank, Ranks: c.size, Flows: c.flows()}
		r.Operations, r.Idle = c.history.operations(c.busy.Load())
		p.Ranks = append(p.Ranks, r)
	}))
}

// enter notes the start of a call.
func (h *history) enter(e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.current = e
}

func (h *history) operations(busy bool) (all []snapshot.Operation, idle time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.now()
	add := func(number uint64, e entry) {
		op := snapshot.Operation{Number: number, Name: operationNames[e.operation], Took: e.left - e.entered, Unfinished: number > h.calls}
		if number > 1 {
			op.Before = e.entered - h.entries[(number-1)%historySize].left
		}
		all = append(all, op)
	}
	for number := h.calls - min(h.calls, maxShown) + 1; number <= h.calls; number++ {
		if e := h.entries[number%historySize]; now-e.left < shownFor || number == h.calls {
			add(number, e)
		}
	}
	left := h.entries[h.calls%historySize].left
	if !busy {
		return all, now - left
	}
	// If the call began before anyone watched, its start is not known.
	add(h.calls+1, entry{signature: h.current.signature, entered: max(h.current.entered, left), left: now})
	return all, 0
}

func (c *Comm) flows() (flows []snapshot.Flow) {
	c.mu.Lock()
	peers := maps.Clone(c.peers)
	c.mu.Unlock()
	for rank, p := range peers {
		flows = append(flows, snapshot.Flow{To: rank, Traffic: observe.Traffic(p.link.Stats())})
	}
	slices.SortFunc(flows, func(a, b snapshot.Flow) int { return cmp.Or(cmp.Compare(b.Packets, a.Packets), a.To-b.To) })
	return flows[:min(len(flows), maxFlows)]
}

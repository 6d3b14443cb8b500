package sim

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// Traffic is flows from a file.
type Traffic struct {
	Name  string
	flows []listed
	// first is the earliest start, at which a run begins.
	first time.Duration
	// nodes is the least number of hosts. byHost says that the flows count hosts, and not a topology's nodes.
	nodes  int
	byHost bool
	// hasStarts says that a matrix has a start other than 0, so that their unit matters.
	hasStarts bool
	triggers  map[int64]*trigger
	warnings  []string
}

// A listed flow is a line of the file.
type listed struct {
	from, to int
	size     int64
	start    time.Duration
	priority int64
	// It waits for one trigger, and pulls others when it has arrived and been acknowledged. 0 is none.
	after, landed, acknowledged int64
}

// A trigger starts its flows once it has been pulled count times, or if it is stepwise, the next of them at each pull.
type trigger struct {
	count    int64
	stepwise bool
}

// address returns the host of a node in the file.
func (t *Traffic) address(node int, w *Wiring) (fabric.Address, bool) {
	if w == nil || t.byHost {
		return fabric.Address(node), true
	}
	i, found := slices.BinarySearch(w.nodes, node)
	return fabric.Address(i), found
}

func (t *Traffic) hosts(w *Wiring) int {
	if w == nil || t.byHost {
		return t.nodes
	}
	return 2
}

// fits checks that all flows are between hosts.
func (t *Traffic) fits(w *Wiring) error {
	for _, f := range t.flows {
		for _, node := range [...]int{f.from, f.to} {
			if _, ok := t.address(node, w); !ok {
				return fmt.Errorf("%s has a flow of node %d, which is no host of %s", t.Name, node, w.Name)
			}
		}
	}
	return nil
}

// replay gives the file's priorities to the classes in turn, if it has several.
func (w *world) replay() iter.Seq[flow] {
	t := w.cfg.Traffic
	var priorities []int64
	for _, l := range t.flows {
		priorities = append(priorities, l.priority)
	}
	slices.Sort(priorities)
	priorities = slices.Compact(priorities)

	waiting, pulls := map[int64][]flow{}, map[int64]int64{}
	pull := func(id int64) func(time.Duration) {
		if id == 0 {
			return nil
		}
		return func(now time.Duration) {
			pulls[id]++
			due := waiting[id]
			if trigger := t.triggers[id]; trigger.stepwise {
				due = due[:min(len(due), 1)]
			} else if pulls[id] < trigger.count {
				return
			}
			waiting[id] = waiting[id][len(due):]
			for _, f := range due {
				f.start = now
				w.open(&f)
			}
		}
	}
	var timed []flow
	for _, l := range t.flows {
		f := flow{size: l.size, start: l.start - t.first, onLanded: pull(l.landed), onAcknowledged: pull(l.acknowledged)}
		f.from, _ = t.address(l.from, w.cfg.Wiring)
		f.to, _ = t.address(l.to, w.cfg.Wiring)
		place, _ := slices.BinarySearch(priorities, l.priority)
		f.class, f.hasClass = place%len(w.classes), len(priorities) > 1
		if l.after != 0 {
			waiting[l.after] = append(waiting[l.after], f)
		} else {
			timed = append(timed, f)
		}
	}
	slices.SortStableFunc(timed, func(a, b flow) int { return cmp.Compare(a.start, b.start) })
	return slices.Values(timed)
}

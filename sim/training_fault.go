package sim

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// stormPeriod is that of a faulty NIC's pauses.
const stormPeriod = 100 * time.Microsecond

func linkName(p *fabric.Port) string { return p.Owner() + " -> " + p.Peer().Owner() }

// inject draws the place and the strength of the fault.
func (t *training) inject() error {
	number := t.random.IntN(len(t.trainers))
	r, place := t.trainers[number], diagnosis.RankName(number)
	host := r.machine.host
	// The first step is sure to have ended by twice its time of computing, and the last not to have.
	onset := t.model.began.Add(time.Duration(t.between(1, trainingSteps) * float64(t.compute)))
	switch t.cfg.Fault {
	case "none":
		t.injected = "none"
		return nil
	case "slow-host":
		r.slowness = t.between(1.25, 2)
	case "dead-host":
		host.Partition().At(onset, fabric.Func(func() { r.machine.stopped = true }))
	case "lossy-link":
		link := r.path[t.random.IntN(len(r.path))]
		link.Damage(math.Pow(10, t.between(-3, -1.5)))
		place = linkName(link)
	case "collision":
		link := t.collide()
		if link == nil {
			return errors.New("--fault collision needs flows that can be hashed to one link; choose a leaf-spine or a fat tree with more --hosts")
		}
		place = linkName(link)
	case "pause-storm":
		paused := time.Duration(min(t.between(0.4, 1.2), 1) * float64(stormPeriod))
		host.Partition().At(onset, fabric.Func(func() { storm(r.machine, paused) }))
		place = host.Downlink().Peer().Owner()
	}
	t.injected = t.cfg.Fault + " " + place
	return nil
}

// collide moves one flow onto the path of one other, and returns the first link that they share.
func (t *training) collide() (first *fabric.Port) {
	for _, rank := range t.random.Perm(len(t.trainers)) {
		owners := make(map[*fabric.Port]*trainer)
		for _, other := range slices.Delete(slices.Clone(t.trainers), rank, rank+1) {
			for _, p := range other.path {
				owners[p] = other
			}
		}
		meetsOne := func(path fabric.Path) bool {
			shared := slices.DeleteFunc(slices.Clone(path), func(p *fabric.Port) bool { return owners[p] == nil })
			if len(shared) == 0 || slices.ContainsFunc(shared, func(p *fabric.Port) bool { return owners[p] != owners[shared[0]] }) {
				return false
			}
			first = shared[0]
			return true
		}
		if t.route(rank, meetsOne) {
			return first
		}
	}
	return nil
}

// storm has a machine's NIC pause its link for so much of each period, until the run ends.
func storm(m *machine, paused time.Duration) {
	m.host.Pause(!m.stopped)
	if m.stopped {
		return
	}
	if paused < stormPeriod {
		m.shard.At(m.shard.Now().Add(paused), fabric.Func(func() { m.host.Pause(false) }))
	}
	m.shard.At(m.shard.Now().Add(stormPeriod), fabric.Func(func() { storm(m, paused) }))
}

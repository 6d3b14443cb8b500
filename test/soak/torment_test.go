//go:build linux

package soak

import (
	"context"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/netem"
)

const (
	// longestPause outlasts the 3 s for which a Client or a group waits for a server that
	// does not answer, and not the 5 s that Shutdown waits for a client.
	longestPause = 3500 * time.Millisecond
	// longestCalm is the most time between the faults of one process.
	longestCalm = 12 * time.Second
)

// torment does one thing after another to the child until ctx ends, and leaves it well.
func (p *process) torment(ctx context.Context, r *rand.Rand) {
	// A short soak has its faults close together.
	calm := min(p.duration/3, longestCalm)
	lasting := func() time.Duration { return logUniform(r, calm/100, min(calm/2, longestPause)) }

	upsets := []func(){func() {
		p.board.count(event(p.role + " stopped"))
		p.pause(ctx, lasting())
	}}
	// Rank 0 is in every job. Damage at both ends of a link would multiply.
	if p.role == serverRole || p.role == rankRole && p.index == 0 {
		upsets = append(upsets, func() {
			p.tell(command{Verb: damage, Faults: randomFaults(r)})
			sleep(ctx, calm/4+lasting())
			p.tell(command{Verb: damage})
		})
	}
	if p.mortal {
		kills := map[role]*outages{serverRole: &p.board.kills, rankRole: &p.board.launcher.kills}[p.role]
		upsets = append(upsets, func() {
			// A rank is often between jobs, where its death would show nothing.
			for aims := p.role == rankRole && r.IntN(2) == 0; aims && !p.board.launcher.calling.Swap(false); {
				aims = sleep(ctx, time.Millisecond)
			}
			p.replace(ctx, "killed", kills, lasting()/4)
		})
	}
	if p.mortal && p.role == serverRole {
		upsets = append(upsets, func() { p.replace(ctx, "shut down", &p.board.shutdowns, lasting()/4) })
	}
	for {
		for _, i := range r.Perm(len(upsets)) {
			// On a busy machine, two pauses with a short gap would be one long one.
			if !sleep(ctx, (calm/8+time.Duration(r.Int64N(int64(calm*3/4))))/time.Duration(len(upsets))) {
				return
			}
			upsets[i]()
		}
	}
}

// replace ends the child, and starts another after a gap. It counts that in o, if there is one.
func (p *process) replace(ctx context.Context, how string, o *outages, gap time.Duration) {
	if o != nil {
		o.begun.Add(1)
		defer o.ended.Add(1)
	}
	if how == string(shutDown) {
		p.tell(command{Verb: shutDown})
	}
	if p.ctx.Err() != nil {
		return // its stacks are wanted
	}
	p.end(syscall.SIGKILL)
	p.board.count(event(string(p.role) + " " + how))
	sleep(ctx, gap)
	p.start()
	if p.role == clientRole {
		p.tell(command{Verb: work})
	}
}

func randomFaults(r *rand.Rand) netem.Faults {
	sometimes := func(chance float64) float64 { return pick(r, 0, 0, chance) }
	return netem.Faults{
		Loss: pick(r, 0.001, 0.01, 0.05, 0.2), Duplicate: sometimes(0.02), Reorder: sometimes(0.05),
		Corrupt: sometimes(0.01), Mark: sometimes(0.1), Trim: sometimes(0.02), Delay: pick(r, 0, 0, 0, time.Millisecond),
	}
}

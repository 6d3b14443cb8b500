package collective

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
)

// maxDials is how many links a rank sets up at once.
const maxDials = 16

// connect makes the links that some plans need. Of two ranks, the higher dials.
func (c *Comm) connect(ctx context.Context, plans ...schedule.Plan) error {
	needed := make(map[int]bool)
	for _, plan := range plans {
		s := schedule.New(plan)
		for i := range s.Steps {
			step := s.Step(c.rank, i)
			needed[step.To], needed[step.From] = true, true
		}
	}
	delete(needed, schedule.None)
	ranks := slices.Sorted(maps.Keys(needed))
	var dialling sync.WaitGroup
	defer dialling.Wait()
	turns := make(chan struct{}, maxDials)
	for _, rank := range ranks {
		if _, linked := c.Info(rank); linked || rank > c.rank {
			continue
		}
		dialling.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			c.reach(ctx, rank)
		})
	}
	return c.awaitPeers(ctx, ranks)
}

// reach makes the link to a lower rank, or else ends the job.
func (c *Comm) reach(ctx context.Context, rank int) {
	_, err := c.greet(ctx, rank, hello{}, c.roster.Key)
	if err == nil {
		return
	}
	// That rank may have left for a cause that is on its way here.
	select {
	case <-c.life.Done():
	case <-ctx.Done():
	case <-time.After(2 * c.cfg.answerTimeout):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fail(rank, lost, fmt.Sprintf("rank %d cannot reach it at %s: %v", c.rank, c.target(rank).Address, err))
	}
}

// awaitPeers returns once there is a link to each of some ranks, and has the loop poll them all.
func (c *Comm) awaitPeers(ctx context.Context, ranks []int) error {
	for {
		c.mu.Lock()
		ranks = slices.DeleteFunc(ranks, func(rank int) bool { return c.peers[rank] != nil && !c.peers[rank].unanswered })
		if c.departed != nil {
			c.lose(c.departed)
		}
		if len(ranks) > 0 && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			c.fail(ranks[0], late, c.absence(ranks, c.rank))
		}
		failed := c.failure != nil
		c.connecting = len(ranks) > 0
		for _, p := range c.peers {
			if len(ranks) == 0 && p.engine != nil {
				c.loop.Add(p.engine)
			}
		}
		c.mu.Unlock()
		switch {
		case failed || ctx.Err() != nil:
			return c.giveUp(ctx, "while it waited for the others to connect")
		case len(ranks) == 0:
			return nil
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
	}
}

// blameAbsent ends a job that some ranks have yet to join, when the deadline of one that has joined
// passes. Only rank 0 knows which they are.
func (c *Comm) blameAbsent(impatient int) {
	if c.rank != 0 || c.formed() || c.failure != nil {
		return
	}
	var absent []int
	for rank := 1; rank < c.size; rank++ {
		if c.peers[rank] == nil {
			absent = append(absent, rank)
		}
	}
	if len(absent) > 0 {
		c.fail(absent[0], late, c.absence(absent, impatient))
	}
}

func (c *Comm) absence(ranks []int, impatient int) string {
	text := fmt.Sprintf("it had not connected when the deadline of rank %d passed", impatient)
	if others := ranks[1:]; len(others) > 0 {
		text += fmt.Sprintf("; nor had %d more, such as %v", len(others), others[:min(len(others), 8)])
	}
	if c.refusal != nil {
		text += fmt.Sprint("; a process was refused: ", c.refusal)
	}
	if c.setUpFailure != nil {
		text += fmt.Sprint("; the set-up of a link failed: ", c.setUpFailure)
	}
	return text
}

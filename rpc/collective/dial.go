package collective

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/verbatim-rpc/verbatim/internal/schedule"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// maxDials is how many links a rank sets up at once.
const maxDials = 16

// A hello is the first note on a link.
type hello struct {
	Version int `json:"version"`
	Rank    int `json:"rank"`
	// Proof is the secret for rank 0, the nonce in rank 0's call back, and otherwise the roster's key.
	Proof string `json:"proof"`

	// These are for rank 0. Terms has the choices that all ranks must share.
	Terms string `json:"terms,omitempty"`
	Nonce string `json:"nonce,omitempty"`
	Port  int    `json:"port,omitempty"`
}

const version = 1

func (c *Comm) terms() string {
	start := "Join"
	if len(c.targets) < c.size {
		start = "JoinEnv"
	}
	if c.cfg.switchAt != "" {
		start += " with a switch"
	}
	return fmt.Sprintf("%d ranks, by %s", c.size, start)
}

func (c *Comm) dial(ctx context.Context, rank int) (*peer, error) {
	target := c.target(rank)
	if own := c.target(c.rank % len(c.targets)); target.Transport != "tcp" && target.Transport != "shm" {
		target.Device, target.Port, target.GID = own.Device, own.Port, own.GID // a target names its own rank's device
	}
	link, info, err := auto.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	return c.newPeer(link, info, rank)
}

func (c *Comm) hello(proof string) *hello {
	return &hello{Version: version, Rank: c.rank, Proof: proof}
}

func (p *peer) say(n note) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	p.writeNote(n)
}

// reply waits for a note of set-up.
func (p *peer) reply(ctx context.Context) (n note, err error) {
	select {
	case n = <-p.replies:
	case <-ctx.Done():
		return n, context.Cause(ctx)
	case <-p.gone:
		if len(p.replies) == 0 {
			return n, p.cause
		}
		n = <-p.replies
	}
	if n.Refusal != "" {
		return n, fmt.Errorf("it refused: %s", n.Refusal)
	}
	return n, nil
}

// greet makes the job's link to a lower rank. It returns that rank's answer, if there is one.
//
// The link is among the peers from its hello on, since the other end counts on it from then, and
// must be told if the job fails. This end counts on it only after a yes.
func (c *Comm) greet(ctx context.Context, rank int, h *hello) (answer note, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	p, err := c.dial(ctx, rank)
	if err != nil {
		return answer, err
	}
	c.mu.Lock()
	p.unanswered = true
	err = c.admit(p, rank)
	if err == nil {
		p.writeNote(note{Hello: h})
	}
	c.mu.Unlock()
	if err == nil {
		answer, err = p.reply(ctx)
	}

	c.mu.Lock()
	refused := err != nil && ctx.Err() == nil
	if refused && p.admitted() {
		delete(c.peers, rank)
	}
	p.unanswered = err != nil
	c.checkDeparture(p)
	kept := p.admitted()
	c.mu.Unlock()
	if !kept {
		p.close()
	}
	return answer, err
}

// register is the part of the rendezvous of every rank but 0.
func (c *Comm) register(ctx context.Context) error {
	err := c.greetRoot(ctx)
	var answer note
	if err == nil {
		c.mu.Lock()
		root := c.peers[0]
		c.mu.Unlock()
		answer, err = root.reply(ctx)
		if ctx.Err() != nil {
			err = errors.New("other ranks are missing, which rank 0's error names")
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return c.giveUp(ctx, fmt.Sprintf("while it waited for rank 0 at %s: %v", c.targets[0], err))
	case err == nil && (answer.Roster == nil || len(c.targets) < c.size && len(answer.Roster.Addresses) != c.size):
		err = violation("it sent no roster")
	}
	if err != nil {
		return c.blame(0, lost, fmt.Sprintf("rank %d cannot join it at %s: %v", c.rank, c.targets[0], err))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.roster = *answer.Roster
	close(c.rostered)
	return nil
}

// greetRoot keeps trying while rank 0 has yet to start, or an earlier job is still on its port.
func (c *Comm) greetRoot(ctx context.Context) error {
	h := c.hello(c.secret)
	h.Terms, h.Nonce = c.terms(), c.nonce
	if address, ok := c.listener.Addr().(*net.TCPAddr); ok {
		h.Port = address.Port
	}
	pauses := backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 1.5, MaxInterval: time.Second}
	for {
		answer, err := c.greet(ctx, 0, h)
		op, _ := errors.AsType[*net.OpError](err)
		absent := op != nil && op.Op == "dial" || errors.Is(err, transports.ErrPeerClosed) || errors.Is(err, syscall.ECONNRESET)
		if err == nil || !absent && !answer.Later {
			return err
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return err
		case <-c.life.Done():
			return err
		}
	}
}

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
	turns := make(chan struct{}, maxDials)
	for _, rank := range ranks {
		if _, linked := c.Info(rank); linked || rank > c.rank {
			continue
		}
		turns <- struct{}{}
		dialling.Go(func() {
			defer func() { <-turns }()
			_, err := c.greet(ctx, rank, c.hello(c.roster.Key))
			if err == nil {
				return
			}
			// That rank may have left for a cause that is on its way here.
			select {
			case <-c.life.Done():
			case <-ctx.Done():
			case <-time.After(failLinger):
				_ = c.blame(rank, lost, fmt.Sprintf("rank %d cannot reach it at %s: %v", c.rank, c.target(rank).Address, err)) // awaitPeers returns it
			}
		})
	}
	dialling.Wait()
	return c.awaitPeers(ctx, ranks)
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
			c.fail(ranks[0], late, c.absence(ranks))
		}
		failed := c.failure != nil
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

func (c *Comm) absence(ranks []int) string {
	text := fmt.Sprintf("it had not connected when the deadline of rank %d passed", c.rank)
	if others := ranks[1:]; len(others) > 0 {
		text += fmt.Sprintf("; nor had %d more, such as %v", len(others), others[:min(len(others), 8)])
	}
	if c.refusal != "" {
		text += "; a process was refused: " + c.refusal
	}
	return text
}

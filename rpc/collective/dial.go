package collective

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// terms describes the choices that all ranks must share.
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

// dial returns a new link, and the note that is to be sent first on it.
func (c *Comm) dial(ctx context.Context, rank int, h hello, key string) (p *peer, greeting note, err error) {
	target := c.target(rank)
	if own := c.target(c.rank % len(c.targets)); target.Transport != "tcp" && target.Transport != "shm" {
		target.Device, target.Port, target.GID = own.Device, own.Port, own.GID // a target names its own rank's device
	}
	link, info, err := auto.Dial(ctx, target)
	if err != nil {
		return nil, greeting, err
	}
	p, err = c.newPeer(link, info, rank)
	if err != nil {
		return nil, greeting, err
	}
	greeting, err = p.signHello(ctx, h, key)
	if err != nil {
		p.close()
	}
	return p, greeting, err
}

// greet makes the job's link to a lower rank. It returns that rank's answer, if there is one.
//
// The link is among the peers from its hello on, since the other end counts on it from then, and
// must be told if the job fails. This end counts on it only after a yes.
func (c *Comm) greet(ctx context.Context, rank int, h hello, key string) (answer note, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	p, greeting, err := c.dial(ctx, rank, h, key)
	if err != nil {
		return answer, err
	}
	c.mu.Lock()
	p.unanswered = true
	err = c.admit(p, rank)
	if err == nil {
		p.writeNote(greeting)
	}
	c.mu.Unlock()
	if err == nil {
		answer, err = p.awaitAcceptance(ctx)
	}

	c.mu.Lock()
	refused := err != nil && ctx.Err() == nil
	if refused && p.admitted() {
		delete(c.peers, rank)
	}
	p.unanswered = err != nil
	c.checkDeparture(p)
	c.notify()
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
	h := hello{Terms: c.terms(), Nonce: c.nonce}
	if address, ok := c.listener.Addr().(*net.TCPAddr); ok {
		h.Port = address.Port
	}
	pauses := backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 1.5, MaxInterval: time.Second}
	for {
		answer, err := c.greet(ctx, 0, h, c.cfg.secret)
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

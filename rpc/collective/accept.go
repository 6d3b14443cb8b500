package collective

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/handshakes"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// So many connections may be unidentified at once. In a crowd, each has handshakePatience.
const maxHandshakes, handshakePatience = 128, 5 * time.Second

var errFormed = errors.New("a job that has all its ranks is using this port")

// accept admits ranks until the job ends. Nothing that a stranger sends reaches the job.
func (c *Comm) accept(cfg auto.Config) {
	cfg.TLS = c.cfg.links.TLS
	limiter := handshakes.New(maxHandshakes, handshakePatience)
	for {
		socket, ctx, leave, err := limiter.Accept(c.life, c.listener, c.lackDescriptors)
		if err != nil && c.rank == 0 && c.formed() {
			return // it has all its links
		}
		if err != nil {
			c.mu.Lock()
			c.fail(c.rank, lost, fmt.Sprint("it cannot accept links: ", err))
			c.mu.Unlock()
			return
		}
		c.workers.Go(func() {
			defer leave()
			ctx, cancel := context.WithTimeout(ctx, cfg.WithDefaults().HandshakeTimeout)
			defer cancel()
			if err := c.setUp(ctx, socket, cfg); err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.setUpFailure = err
			}
		})
	}
}

// lackDescriptors ends a job that waits for links. Any other needs no descriptors for now.
func (c *Comm) lackDescriptors(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connecting {
		c.fail(c.rank, lost, fmt.Sprintf("it has %d links and cannot accept more: %v; raise its limit of open files (ulimit -n)", len(c.peers), err))
	}
}

// setUp returns an error if the caller did not get as far as its hello.
func (c *Comm) setUp(ctx context.Context, socket net.Conn, cfg auto.Config) error {
	link, info, err := auto.Accept(ctx, socket, cfg)
	if err != nil {
		return err
	}
	p, err := c.newPeer(link, info, unknown)
	if err != nil {
		return err
	}
	h, err := p.awaitHello(ctx)
	if err != nil || !c.answer(ctx, p, h) {
		p.close()
	}
	return err
}

// answer reports whether it has made p a link of the job.
func (c *Comm) answer(ctx context.Context, p *peer, h *hello) bool {
	var err error
	switch {
	case h.Version != version:
		err = fmt.Errorf("it speaks version %d of the protocol of collectives, and the caller %d; upgrade the older", version, h.Version)
	case c.rank == 0:
		err = c.admitToJob(ctx, p, h)
	case h.Rank == 0:
		err = p.checkHello(h, c.nonce)
	default:
		err = c.admitToRank(ctx, p, h)
	}
	if err == nil && h.Rank != 0 {
		return true
	}
	c.mu.Lock()
	if err == nil {
		p.writeNote(note{Proof: p.acceptance})
	} else {
		c.refusal = err
		p.writeNote(note{Refusal: err.Error(), Later: errors.Is(err, errFormed)})
	}
	c.mu.Unlock()
	_, _ = p.reply(ctx) // the caller closes the link once it has read that
	return false
}

// admitToJob is rank 0's.
func (c *Comm) admitToJob(ctx context.Context, p *peer, h *hello) error {
	if c.formed() {
		return errFormed
	}
	err := p.checkHello(h, c.cfg.secret)
	switch {
	case err != nil:
	case h.Terms != c.terms():
		err = fmt.Errorf("the job has %s, and the caller expects %.60q", c.terms(), h.Terms)
	case h.Rank < 1 || h.Rank >= c.size:
		err = fmt.Errorf("the caller says that it is rank %d", h.Rank)
	case len(c.targets) == c.size:
		err = c.callBack(ctx, h)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		err = c.admit(p, h.Rank)
	}
	if err == nil && len(c.targets) < c.size {
		c.list(p, h.Port)
	}
	return err
}

// callBack checks that a hello came from whoever listens on its rank's target.
func (c *Comm) callBack(ctx context.Context, h *hello) error {
	if _, linked := c.Info(h.Rank); linked {
		return nil // admit refuses it
	}
	p, greeting, err := c.dial(ctx, h.Rank, hello{}, h.Nonce)
	if err == nil {
		p.say(greeting)
		_, err = p.awaitAcceptance(ctx)
		p.close()
	}
	if err != nil {
		return fmt.Errorf("rank 0 called rank %d back at %s: %w", h.Rank, c.targets[h.Rank], err)
	}
	return nil
}

// list puts a rank's address in the roster. That of a rank on rank 0's machine has no host, since
// each of the others knows best how to reach that.
func (c *Comm) list(p *peer, port int) {
	if c.roster.Addresses == nil {
		c.roster.Addresses = make([]string, c.size)
	}
	host := ""
	if ip := tcpinfo.IP(p.info.Peer); !ip.IsLoopback() && ip != tcpinfo.IP(p.info.Local) {
		host = ip.String()
	}
	c.roster.Addresses[p.rank] = net.JoinHostPort(host, strconv.Itoa(port))
}

func (c *Comm) admitToRank(ctx context.Context, p *peer, h *hello) error {
	select {
	case <-c.rostered: // the caller may have had its copy first
	case <-ctx.Done():
		return errStranger
	}
	if p.checkHello(h, c.roster.Key) != nil || h.Rank <= c.rank || h.Rank >= c.size {
		return errStranger
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.admit(p, h.Rank)
}

// admit makes p the job's link to a rank, and says yes if that has dialled.
func (c *Comm) admit(p *peer, rank int) error {
	switch {
	case c.failure != nil:
		if p.rank == unknown {
			p.writeNote(c.failure.note())
		}
		return c.failure
	case c.peers[rank] != nil:
		return fmt.Errorf("the job already has a rank %d; check that no two processes have that number, and that no other job uses this port", rank)
	}
	if p.rank == unknown {
		p.writeNote(note{Proof: p.acceptance})
	}
	p.rank, c.peers[rank] = rank, p
	if f := p.failure; f != nil {
		c.fail(f.Rank, f.Kind, f.Text)
	}
	c.checkDeparture(p)
	c.notify()
	return nil
}

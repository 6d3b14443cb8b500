package collective

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/aggregate/enrol"
)

const (
	// slotBytes is what a rank may have under way. The results fit in a socket's default buffer.
	slotBytes = 128 << 10
	// minResend allows for a switch in software that has to be woken.
	minResend = time.Millisecond
	// lookEvery is how often a rank that waits for its switch looks at its context and its peers.
	lookEvery = 10 * time.Millisecond
)

// A network is a rank's way to its switch.
type network struct {
	socket   *net.UDPConn
	worker   *aggregate.Worker
	epoch    time.Time
	datagram []byte
}

func randomJob() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return binary.LittleEndian.Uint64(b[:])
}

// enrol gets the job its slots. The switches keep them while its ranks hold their connections.
func (c *Comm) enrol(ctx context.Context) error {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	request := enrol.Request{Job: c.roster.Job, Ranks: c.size, Rank: c.rank, Window: slotBytes, Piece: enrol.MaxPiece}
	control, grant, err := enrol.Dial(waiting, c.cfg.switchAt, nil, request)
	var socket *net.UDPConn
	if err == nil {
		socket, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(control.Switch()))
		if err != nil {
			control.Close()
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return c.giveUp(ctx, "while it waited for the switch at "+c.cfg.switchAt)
	case err != nil:
		return c.abort(lost, fmt.Sprintf("it cannot use the switch at %s: %v", c.cfg.switchAt, err))
	}
	_ = socket.SetReadBuffer(8 * slotBytes) // what overflows is sent again
	c.network = &network{
		socket: socket, worker: aggregate.NewWorker(grant.Terms, grant.Place, minResend),
		epoch: time.Now(), datagram: make([]byte, grant.Terms.Piece+aggregate.Overhead),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil {
		control.Close()
		_ = socket.Close() // nothing was sent
		return nil         // the next step returns the failure
	}
	c.workers.Go(func() {
		control.Hold(c.life)
		c.mu.Lock()
		c.fail(c.rank, lost, fmt.Sprintf("its switch at %s, or one above that, has stopped", c.cfg.switchAt))
		c.mu.Unlock()
		_ = socket.Close() // nothing more is wanted of it
	})
	return nil
}

func (c *Comm) reduceInNetwork(ctx context.Context, call *call) error {
	if err := c.agree(ctx, call); err != nil {
		return err
	}
	n, w := c.network, c.network.worker
	w.Start(call.out, call.typ, call.op)
	patience := c.cfg.links.WithDefaults().PeerTimeout
	for heardAt, lookedAt := time.Since(n.epoch), time.Since(n.epoch); !w.Done(); {
		now := time.Since(n.epoch)
		if n.exchange(now) {
			heardAt = now
		}
		switch {
		case now-heardAt > patience:
			c.findDelay(lost)
			return c.abort(lost, fmt.Sprintf("its switch at %s sent no result for %v; check that UDP passes", c.cfg.switchAt, patience))
		case now-lookedAt < lookEvery || w.Done():
		case c.hasFailed() || ctx.Err() != nil:
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				c.findDelay(late)
			}
			return c.giveUp(ctx, "while it waited for the switch in "+call.describe())
		default:
			lookedAt = now
		}
	}
	c.sent += int64(len(call.out))
	return nil
}

// exchange sends what is due, and reports whether it then got a result. Errors count as losses.
func (n *network) exchange(now time.Duration) bool {
	for datagram := n.worker.Poll(now); datagram != nil; datagram = n.worker.Poll(now) {
		_, _ = n.socket.Write(datagram)
	}
	_ = n.socket.SetReadDeadline(n.epoch.Add(min(n.worker.Deadline(), now+lookEvery)))
	size, _ := n.socket.Read(n.datagram)
	p, ok := aggregate.Parse(n.datagram[:size])
	return ok && n.worker.Handle(time.Since(n.epoch), p)
}

// hasFailed is for an operation without a schedule, which needs every rank that has not finished it.
func (c *Comm) hasFailed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.departed; p != nil && p.finished < c.number {
		c.lose(p)
	}
	return c.failure != nil
}

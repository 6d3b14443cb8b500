//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// A session is a few transfers on one connection. The client gives the orders, to its own party
// directly and to the server's through a stream.

const largestRegion, longestSession = 2 * mib, 12

// An order is a step of a party.
type order struct {
	Step             step
	Size             int
	Memory           event
	Transfer, Handle uint64
	Failed           bool
}

type step int

const (
	opening step = iota
	exposing
	moving
	finishing
)

// An outcome answers an order. Code and Error are what ended a move.
type outcome struct {
	Handle uint64
	Code   codes.Code
	Error  string
}

func (p *party) obey(o order) (out outcome, fault error) {
	switch o.Step {
	case exposing:
		out.Handle, fault = p.expose(o.Transfer)
	case moving:
		var err error
		err, fault = p.move(o.Transfer, o.Handle)
		out.Code, out.Error = status.Code(err), status.Convert(err).Message()
	case finishing:
		p.finish(o.Failed)
	}
	return out, fault
}

// Trade is the server's end of a session.
func (h handlers) Trade(ctx context.Context, in *rpc.Receiver[testsvc.BlockView], out *rpc.Sender[*testsvc.Block]) error {
	var p *party
	for {
		req, err := in.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var o order
		check(json.Unmarshal(req.Data(), &o))
		if o.Step == opening {
			p = h.newParty(rpc.RemoteOf(ctx), o.Size, o.Memory)
			defer p.close()
		}
		result, err := p.obey(o)
		if err != nil {
			return err
		}
		if err := out.Send(&testsvc.Block{Data: must(json.Marshal(result))}); err != nil {
			return err
		}
	}
}

// share has a session on a Conn, and reports whether that can take another.
func (c *caller) share(l *link) (usable bool) {
	p := c.plan(c.board.newCall(brief))
	if err := c.runSession(l); err != nil {
		return c.explain(p, l, err)
	}
	return true
}

func (c *caller) runSession(l *link) error {
	defer c.demand("a session on", l)()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := testsvc.NewBlocksClient(l.caller).Trade(ctx)
	if err != nil {
		return err
	}
	server := func(o order) (out outcome, err error) {
		_ = stream.Send(&testsvc.Block{Data: must(json.Marshal(o))}) // Recv says why it failed
		reply, err := stream.Recv()
		if err == nil {
			check(json.Unmarshal(reply.Data(), &out))
		}
		return out, err
	}
	size, kind, serverKind := logUniform(c.random, 4*kib, largestRegion), pick(c.random, memoryKinds...), pick(c.random, memoryKinds...)
	if _, err := server(order{Step: opening, Size: size, Memory: serverKind}); err != nil {
		return err
	}
	l.answered.Store(true)
	own := c.newParty(l.caller.(*rpc.Conn).Remote(), size, kind)
	defer own.close()
	for range 1 + c.random.IntN(longestSession) {
		owner, user, whose, where := own.obey, server, event("regions of a client"), kind
		if c.random.IntN(2) == 0 {
			owner, user, whose, where = server, own.obey, "regions of a server", serverKind
		}
		if err := c.direct(l, c.transfer(c.random.Uint64(), size), owner, user); err != nil {
			return err
		}
		c.board.count(whose)
		c.board.count(where)
	}
	time.Sleep(logUniform(c.random, 10*time.Microsecond, 20*time.Millisecond)) // for late writes to land
	check(stream.CloseSend())
	if _, err := stream.Recv(); err != io.EOF { //nolint:errorlint // a lost connection may wrap it
		return err
	}
	return nil
}

// direct takes two parties through a transfer, and returns any error that was not planned.
func (c *caller) direct(l *link, t *transfer, owner, user func(order) (outcome, error)) error {
	exposed, err := owner(order{Step: exposing, Transfer: t.number})
	if err != nil {
		return err
	}
	moved, err := user(order{Step: moving, Transfer: t.number, Handle: exposed.Handle})
	switch {
	case err != nil:
		return err
	case moved.Code == codes.OK:
		c.board.count(map[bool]workload{false: regionReads, true: regionWrites}[t.writes].on(l.route))
		c.board.counter("ranges moved").Add(int64(len(t.spans)))
		if l.tuning == twoDevices {
			c.board.count("transfers on two devices")
		}
	case moved.Code == codes.NotFound && t.revoked:
		c.board.count("transfers revoked")
	case moved.Code == codes.Canceled && t.ending == cancelling:
		c.board.count("transfers cancelled")
	case moved.Code == codes.DeadlineExceeded && t.ending == expiring:
		c.board.count("transfers past their deadline")
	default:
		return status.Errorf(moved.Code, "%v: %s", t, moved.Error)
	}
	if t.rewrites(moved.Code != codes.OK) {
		c.board.count("writes after one that failed")
	}
	_, err = owner(order{Step: finishing, Failed: moved.Code != codes.OK})
	return err
}

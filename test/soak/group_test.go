//go:build linux

package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A group has every server as a member, and one caller at a time.
type group struct {
	*link
	*rpc.Group
	mode mcast.Mode
	// sent counts its calls, of which previous is the latest.
	sent     uint64
	previous callID
	// unjudged has the calls whose stragglers have not been waited for.
	unjudged []groupCall
}

type groupCall struct {
	*plan
	result *rpc.GroupResult[view]
}

// dialGroup returns once the lasting servers have joined. A named mode must pass a
// probe in 250 ms, which any fault or a busy machine may foil.
func (w *world) dialGroup(r route, mode mcast.Mode, relay int, opts ...rpc.GroupOption) *group {
	defer w.demand("DialGroup", r, mode, relay)()
	var targets []string
	for server := range servers {
		targets = append(targets, w.target(r, server))
	}
	opts = append(opts, rpc.GroupMode(mode), rpc.Switch(w.Switches[relay]))
	for _, opt := range w.dialOptions(r) {
		opts = append(opts, opt)
	}
	for ; ; time.Sleep(retryAfter) {
		l := w.newLink(r, 0, 1, mortalServer)
		g, err := rpc.DialGroup(context.Background(), targets, opts...)
		if err == nil {
			for s := range g.Watch(context.Background()) {
				if !slices.ContainsFunc(s.Members[:mortalServer], down) {
					break
				}
			}
			w.board.count("groups dialled")
			return &group{link: l, Group: g, mode: mode}
		}
		if mode == mcast.Auto || mode == mcast.FanOut || status.Code(err) != codes.Unavailable {
			failf("dial a group of %s: no fault explains %v", l.target, err)
		}
		w.board.count("groups whose mode failed its probe")
	}
}

func down(m mcast.MemberStatus) bool { return m.State == mcast.Down }

func (g *group) String() string {
	return fmt.Sprintf("a group of %s, frontend %d, mode %q: %+v", g.target, g.frontend, g.mode, g.Status())
}

// admitMortal lets a restarted server back in. It has no state to bring up to date.
func (c *caller) admitMortal(g *group) {
	s := g.Status()
	if m := s.Members[mortalServer]; m.Behind {
		ctx, cancel := context.WithTimeout(context.Background(), retryAfter)
		defer cancel()
		_ = g.Admit(ctx, m.Target, s.Position) // the next call tries again
	}
}

// callGroup makes a call, and reports whether its quorum answered.
func (c *caller) callGroup(g *group, quorum int) bool {
	c.admitMortal(g)
	p := c.plan(c.board.newCall(toGroup))
	defer c.demand(p, g)()
	ctx, cancel := p.ending.context(p.limit)
	defer cancel()
	mode, data := g.Status().Mode, bytes.Clone(p.request(0))
	req := &note{Id: uint64(p.id), Text: fmt.Sprint(g.sent+1, " ", g.previous), Data: data}
	result, err := testsvc.NewNotesGroupClient(g.Group).Unary(ctx, req, rpc.Quorum(quorum))
	clear(data)

	if rpc.NotExecuted(err) {
		p.disown(disowned.anywhere(), started.anywhere(), err)
	} else {
		g.sent, g.previous = g.sent+1, p.id
	}
	var ok, failed int
	for _, m := range result.Members() {
		if m.Err != nil {
			failed++
		} else if m.Done {
			ok++
		}
	}
	switch {
	case err == nil && ok >= quorum:
		p.check("a group's reply", result.Reply().Data(), p.reply(0))
		c.board.count(event("group calls by " + mode))
		c.board.count(groupCalls.on(g.route))
	case err != nil && p.cutShort(ctx, err):
	case err != nil && servers-failed < quorum: // judge wants a reason for each
		c.board.count("quorums missed")
	default:
		failf("%v on %v: %d members succeeded and %d failed, the quorum is %d, and the error %v", p, g, ok, failed, quorum, err)
	}
	g.unjudged = append(g.unjudged, groupCall{p, result})
	if len(g.unjudged) > c.random.IntN(2048) {
		g.judge()
	}
	return err == nil
}

// judge waits for the stragglers, and checks every member's answers.
func (g *group) judge() {
	for _, call := range g.unjudged {
		done := call.demand("the stragglers of", call.plan, g)
		for server, m := range must(call.result.Wait(context.Background())) {
			g.judgeAnswer(call.plan, server, m)
		}
		done()
	}
	g.unjudged = nil
}

func (g *group) judgeAnswer(p *plan, server int, m rpc.MemberResult[view]) {
	if rpc.NotExecuted(m.Err) {
		p.disown(disowned.at(server), started.at(server), m.Err)
	}
	outages := p.board.kills.since(g.killsBefore) + p.board.shutdowns.since(g.shutdownsBefore)
	// The mortal server may have been stopped while the group was dialled.
	absent := server == mortalServer && (outages > 0 || errors.Is(m.Err, mcast.ErrDown))
	switch {
	case p.answered(m.Err, returned.at(server)):
		if m.Err == nil {
			p.check("a member's reply", m.Reply.Data(), p.reply(0))
		}
	case errors.Is(m.Err, mcast.ErrNotSent):
	case absent && status.Code(m.Err) == codes.Unavailable:
		p.board.count("answers lost with a member")
	default:
		failf("%v on %v: no fault explains that member %d answered %v", p, g, server, m.Err)
	}
}

// recover returns once a call has reached every member, in the group's own mode.
func (c *caller) recover(g *group) {
	defer c.demand("the recovery of", g)()
	for !c.callGroup(g, servers) || g.Status().Mode != g.mode {
		time.Sleep(retryAfter)
	}
	g.judge()
}

package rpc

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A Group makes each call on all its members, and transmits it once where the network
// allows. Any number of goroutines may use it at once.
//
// A member starts the calls of one Group in the order in which they were made, each when the
// last has returned or called [EndTurn]. One that has missed a call runs no later one and
// counts toward no quorum, until the group has replayed that call or [Group.Admit] has let it
// past. Different Groups are unordered, unless they have the same [GroupName].
type Group struct {
	cfg    *groupConfig
	sender *group.Sender
	// metadata is that of DialGroup's context, and goes with each claim.
	metadata metadata.MD

	mu sync.Mutex
	// clients has the members' plain connections.
	clients map[string]*Client
	closed  bool
}

// DialGroup connects to the members, whose targets are as for [Dial]. It succeeds with
// some of them down, and keeps trying those. It fails if none can be reached, or no majority for
// a [GroupName], or if a mode that was named does not work. The context bounds the set-up alone.
//
// Once enough members have answered, it waits at most 3 s for the rest, and in a group with a
// name no longer than [Patience]. A server that is listed under two targets counts once, and the
// other target is down.
func DialGroup(ctx context.Context, targets []string, opts ...GroupOption) (*Group, error) {
	g := &Group{cfg: configureGroup(opts), clients: make(map[string]*Client)}
	err := g.cfg.policy.Check(targets)
	for _, target := range targets {
		if err == nil {
			err = g.addClient(target)
		}
	}
	if err != nil {
		return nil, &localError{codes.InvalidArgument, err}
	}
	g.metadata, _ = metadata.FromOutgoingContext(ctx)
	cfg := group.Config{
		Policy: g.cfg.policy, Dial: g.dialMember, Opening: openingOf, Outcome: outcomeOf, Decode: g.decodeReply,
		Options: g.cfg.WithDefaults().Options, Transports: g.cfg.Transports, Logger: g.cfg.logger,
	}
	if g.sender, err = group.Dial(ctx, targets, cfg); err != nil {
		return nil, groupError(ctx, "dial a group", err)
	}
	for _, observe := range g.cfg.groupObservers {
		observe(g)
	}
	return g, nil
}

func (g *Group) dialMember(ctx context.Context, target string) (*core.Conn, *observe.Link, error) {
	parsed, err := g.cfg.parse(target)
	if err != nil {
		return nil, nil, err
	}
	conn, err := g.cfg.dial(ctx, parsed)
	if err != nil {
		return nil, nil, err
	}
	if err := g.claim(ctx, conn); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn.core, conn.link, nil
}

func openingOf(method string) []byte { return new(header).append(nil, method) }

// addClient also checks the target. A Client holds nothing until its first call.
func (g *Group) addClient(target string) error {
	_, err := auto.ParseTarget(target, g.cfg.Config)
	if err == nil && g.clients[target] == nil {
		g.clients[target], err = NewClient(target, g.cfg.plain...)
	}
	return err
}

func groupError(ctx context.Context, doing string, err error) error {
	code := group.CodeOf(err)
	switch {
	case ctx.Err() != nil:
		code = status.FromContextError(ctx.Err()).Code()
	case errors.Is(err, mcast.ErrBehind), errors.Is(err, group.ErrCannotAdmit):
		code = codes.FailedPrecondition
	}
	return errorf(code, "%s: %w", doing, err)
}

// Add makes target a member, which counts toward the default quorum. If it is one already
// and is down, it is tried at once. If it cannot be reached, Add says so, and it stays a
// member that is down. If it lacks calls that the group no longer holds, the error wraps
// [mcast.ErrBehind], and it stays a member that waits for [Group.Admit].
func (g *Group) Add(ctx context.Context, target string) error {
	if err := g.addTarget(target); err != nil {
		return err
	}
	if err := g.sender.Add(ctx, target); err != nil {
		return groupError(ctx, "add a member", err)
	}
	return nil
}

// Admit lets a member that has missed calls back in. The caller vouches that it has the
// effects of the calls up to position and of no later one, and the group replays the rest.
// [GroupResult.Number] and [Group.Status] give positions. A target that is no member
// becomes one. If it cannot be reached, it stays out until an Admit succeeds.
//
// After an error that wraps [mcast.ErrBehind], the member gets no calls: copy the state again, and
// admit it again. That happens if the group no longer holds the rest, and once to a member that has
// gone on getting calls while it was behind, since those may have run during the copy.
func (g *Group) Admit(ctx context.Context, target string, position uint64) error {
	if err := g.addTarget(target); err != nil {
		return err
	}
	if err := g.sender.Admit(ctx, target, position); err != nil {
		return groupError(ctx, "admit a member", err)
	}
	return nil
}

func (g *Group) addTarget(target string) error {
	var err error
	g.mu.Lock()
	if !g.closed {
		err = g.addClient(target)
	}
	g.mu.Unlock()
	if err != nil {
		return &localError{codes.InvalidArgument, err}
	}
	return nil
}

// Remove takes a member out of the group, and so out of the default quorum of later
// calls. It fails those that the member has yet to answer, and closes its plain
// connection.
func (g *Group) Remove(target string) error {
	if !g.sender.Remove(target) {
		return errorf(codes.NotFound, "%s is not a member of the group", target)
	}
	g.mu.Lock()
	client := g.clients[target]
	delete(g.clients, target)
	g.mu.Unlock()
	if client == nil {
		return nil
	}
	return client.Close()
}

// Member returns a plain connection to one member, for reads, or nil if target is
// none. It connects when it is first used, and reconnects; the group closes it. Its
// calls are not ordered with the group's.
func (g *Group) Member(target string) *Client {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.clients[target]
}

// Status says which mode is in use and why, and how each member stands.
func (g *Group) Status() mcast.Status {
	status, _ := g.sender.Status()
	return status
}

// Watch yields the status now, and again whenever the mode or a member's state has
// changed, until ctx ends or the group is closed or fenced. A slow reader misses the states
// in between.
func (g *Group) Watch(ctx context.Context) iter.Seq[mcast.Status] {
	return func(yield func(mcast.Status) bool) {
		for {
			status, changed := g.sender.Status()
			if !yield(status) || changed == nil {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// Shutdown waits until the stragglers have answered or been evicted, and closes the
// group. If ctx ends first, it closes the group and returns the context's error. If a
// member then lacks calls that another has run, the error names it, and wraps
// [mcast.ErrBehind].
func (g *Group) Shutdown(ctx context.Context) error {
	err := errors.Join(g.sender.Flush(ctx), g.Close())
	if lacking := g.sender.Lacking(); lacking != nil {
		return errors.Join(err, &localError{codes.FailedPrecondition, lacking})
	}
	return err
}

// Close ends the group at once. Stragglers may or may not run the calls that they
// have yet to answer.
func (g *Group) Close() (err error) {
	g.sender.Close()
	g.mu.Lock()
	clients := slices.Collect(maps.Values(g.clients))
	g.closed = true
	g.mu.Unlock()
	for _, client := range clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

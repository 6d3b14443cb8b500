package rpc

import (
	"context"
	"errors"

	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A GroupResult says who answered a group call, and what. Stragglers' answers are
// added as they come. It is safe for concurrent use.
type GroupResult[Reply serde.View] struct {
	reply Reply
	call  *groupCall // nil if no call was made
}

// A MemberResult is one member's part in a group call.
type MemberResult[Reply serde.View] struct {
	Target string
	// Done is false while the member has yet to answer, and the rest is then zero.
	Done bool
	// Err is its handler's status, or else says why it gave none. [NotExecuted] tells
	// whether it surely did not run the call, and will not when it rejoins.
	Err             error
	Reply           Reply
	Header, Trailer metadata.MD
}

// Reply returns the first OK reply of a call that succeeded, and otherwise the zero view.
func (r *GroupResult[Reply]) Reply() Reply { return r.reply }

// Number returns the call's place in its group's order, from 1, or 0 if it was not sent.
// A member that has just run the call is at that position.
func (r *GroupResult[Reply]) Number() uint64 {
	if r.call == nil {
		return 0
	}
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	return r.call.number
}

// Members returns the results so far, in the order of the group's members. There
// are none if the call was refused as a whole, for example for its size.
func (r *GroupResult[Reply]) Members() []MemberResult[Reply] {
	if r.call == nil {
		return nil
	}
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	var results []MemberResult[Reply]
	replays := !r.call.group.cfg.policy.Commutative && !r.call.unexecuted()
	for _, a := range r.call.answers {
		if refusal, ok := errors.AsType[*unexecuted](a.Err); ok && replays {
			a.Err = refusal.error // it will be offered the call again
		}
		results = append(results, MemberResult[Reply]{a.Target, a.Done, a.Err, Reply(a.Reply), a.Header, a.Trailer})
	}
	return results
}

// Wait is Members once every member is Done, by answering, failing or being evicted.
// If ctx ends first, it returns the results so far and the context's error.
func (r *GroupResult[Reply]) Wait(ctx context.Context) ([]MemberResult[Reply], error) {
	if len(r.Members()) > 0 {
		select {
		case <-r.call.finished:
		case <-ctx.Done():
			return r.Members(), contextError(ctx)
		}
	}
	return r.Members(), nil
}

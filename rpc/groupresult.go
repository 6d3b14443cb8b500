package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A GroupResult says who answered a group call, and what. Stragglers' answers are
// added as they come. It is safe for concurrent use.
type GroupResult[Reply serde.View] struct {
	groupCall
	reply Reply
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
// A member that has just run the call is at that position, and its handler has it from [CallNumber].
func (r *GroupResult[Reply]) Number() uint64 {
	if sent := r.latest.Load(); sent != nil {
		return sent.Number()
	}
	return 0
}

// Members returns the results so far, in the order of the group's members. There
// are none if the call was refused as a whole, for example for its size.
func (r *GroupResult[Reply]) Members() []MemberResult[Reply] {
	results, _ := r.members()
	return results
}

// Wait is Members once every member is Done, by answering, failing or being evicted.
// If ctx ends first, it returns the results so far and the context's error.
func (r *GroupResult[Reply]) Wait(ctx context.Context) ([]MemberResult[Reply], error) {
	results, finished := r.members()
	if finished == nil {
		return results, nil
	}
	select {
	case <-finished:
		return r.Members(), nil
	case <-ctx.Done():
		return r.Members(), contextError(ctx)
	}
}

func (r *GroupResult[Reply]) members() (results []MemberResult[Reply], finished <-chan struct{}) {
	sent := r.latest.Load()
	if sent == nil {
		return nil, nil
	}
	answers, finished := sent.Answers()
	errs, _ := r.memberErrors(sent, answers)
	for i, a := range answers {
		results = append(results, MemberResult[Reply]{a.Target(), a.Done(), errs[i], Reply(a.Table), a.Header, a.Trailer})
	}
	return results, finished
}

// memberErrors returns the error of each answer, and whether no member has run the call or will.
func (c *groupCall) memberErrors(sent *group.Call, answers []group.Answer) (errs []error, noneRan bool) {
	commutative := c.group.cfg.policy.Commutative
	for _, a := range answers {
		err := a.Err
		if a.Lost != nil {
			err = &localError{group.CodeOf(a.Lost), a.Lost}
		}
		if a.Absent && (commutative || sent.Number() == 0) {
			err = &unexecuted{error: err}
		}
		errs = append(errs, err)
	}
	noneRan = !slices.ContainsFunc(errs, func(err error) bool { return !NotExecuted(err) })
	for i, err := range errs {
		if refusal, ok := errors.AsType[*unexecuted](err); ok && !commutative && !noneRan {
			errs[i] = refusal.error // it will be offered the call again
		}
	}
	return errs, noneRan
}

// failure explains an impossible quorum.
func (c *groupCall) failure(sent *group.Call, code codes.Code) error {
	answers, _ := sent.Answers()
	errs, noneRan := c.memberErrors(sent, answers)
	var reasons []string
	for i, err := range errs {
		if errors.Is(err, mcast.ErrFenced) {
			return errorf(code, "%s: %w", c.method.Name, answers[i].Lost)
		}
		if err != nil && !errors.Is(err, mcast.ErrNotSent) {
			reasons = append(reasons, fmt.Sprintf("%s: %s", answers[i].Target(), status.Convert(err).Message()))
		}
	}
	err := errorf(code, "%s cannot reach its quorum of %d in %d: %s", c.method.Name, sent.Quorum(), len(answers), strings.Join(reasons, "; "))
	if noneRan {
		return &unexecuted{error: err}
	}
	return err
}

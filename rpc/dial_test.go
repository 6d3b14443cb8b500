package rpc_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// An overdue context is past its deadline, and its timer has yet to fire.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestDialPastItsDeadlineHasThatCode(t *testing.T) {
	_, err := rpc.Dial(overdue{t.Context()}, serve(t, notes{}).Target("tcp"))
	wantCode(t, err, codes.DeadlineExceeded, "dial")
}

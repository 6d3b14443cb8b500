package attempts

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type refusal struct{}

func (refusal) Error() string              { return "refused" }
func (refusal) MayHaveRun() bool           { return false }
func (refusal) GRPCStatus() *status.Status { return status.New(codes.Unavailable, "refused") }

type noErrors struct{ error }

func (noErrors) Unwrap() []error { return nil }

func TestNoneRan(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"success":               {nil, false},
		"another error":         {io.EOF, false},
		"a refusal":             {refusal{}, true},
		"wrapped":               {fmt.Errorf("put: %w", refusal{}), true},
		"two refusals":          {errors.Join(refusal{}, refusal{}), true},
		"a refusal and another": {errors.Join(refusal{}, io.EOF), false},
		"a join of nothing":     {noErrors{io.EOF}, false},
		"overruled":             {fmt.Errorf("put: %w", &mayHaveRun{refusal{}}), false},
	} {
		if got := NoneRan(c.err); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestARefusalSpeaksForAllAttempts(t *testing.T) {
	for _, earlier := range []error{refusal{}, io.EOF, nil} {
		var c Counter
		c.Begin()
		if got := c.End(earlier); !errors.Is(got, earlier) {
			t.Errorf("%v became %v", earlier, got)
		}
		c.Begin()
		err := c.End(refusal{})
		if NoneRan(err) != NoneRan(earlier) || status.Code(err) != codes.Unavailable || !errors.Is(err, refusal{}) {
			t.Errorf("after %v, a refusal became %#v", earlier, err)
		}
	}
}

func TestAnAttemptThatIsRunningMayHaveRun(t *testing.T) {
	var c Counter
	c.Begin()
	c.Begin()
	first := c.End(refusal{})
	second := c.End(refusal{})
	if NoneRan(first) || !NoneRan(second) {
		t.Errorf("two refusals became %#v and %#v", first, second)
	}
}

func TestAStreamsRefusalCountsOnce(t *testing.T) {
	var c Counter
	c.Begin()
	_ = c.End(io.EOF)
	c.Begin()
	judge := c.Stream()
	for range 3 { // as from Send, CloseSend and Recv
		if NoneRan(judge(refusal{})) {
			t.Fatal("the first attempt was forgotten")
		}
	}
}

package driver

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
)

func TestSpreadPicksTheLeastUsed(t *testing.T) {
	var shared Shared[int, *quiet]
	var opened []*quiet
	var failure error
	open := func() (e *quiet, err error) {
		if failure != nil {
			return nil, failure
		}
		e = &quiet{deadline: cc.Never}
		e.reader, e.writer, err = os.Pipe()
		opened = append(opened, e)
		return e, err
	}
	var releases []func()
	// expect takes a share for each of want, which numbers engines as they were opened.
	expect := func(n int, want ...int) {
		t.Helper()
		for _, w := range want {
			_, e, release, err := shared.Spread(1, n, open)
			if got := slices.Index(opened, e); err != nil || got != w {
				t.Fatalf("share %d is of engine %d, want %d: %v", len(releases), got, w, err)
			}
			releases = append(releases, release)
		}
	}
	release := func(shares ...int) {
		for _, i := range shares {
			releases[i]()
		}
	}
	expect(3, 0, 1, 2, 0, 1, 2)
	release(4)
	expect(3, 1)
	expect(1, 0, 0) // a user who wants one driver gets the first
	release(2, 5)   // which closes the third
	expect(3, 3)
	failure = errors.New("no descriptors")
	expect(4, 3)
	release(0, 1, 3, 6, 7, 8, 9, 10)
	if _, _, _, err := shared.Spread(1, 4, open); !errors.Is(err, failure) || len(shared.entries) != 0 {
		t.Errorf("got %v, with %d drivers left", err, len(shared.entries))
	}
}

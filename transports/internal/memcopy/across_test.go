package memcopy

import (
	"bytes"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestAcrossCopiesAtAnyAlignment(t *testing.T) {
	src := testutil.Pattern(1, minTimed+3*line)
	for offset := range 2 * line {
		for _, a := range []Across{{}, {ordinary: 9, streamed: 1}} {
			part := src[offset%7:][:minTimed+offset]
			got, want := make([]byte, 2*minTimed), make([]byte, 2*minTimed)
			if a.Copy(got[offset:], part) != copy(want[offset:], part) || !bytes.Equal(got, want) {
				t.Fatalf("a copy to offset %d differs", offset)
			}
		}
	}
}

func TestAcrossFollowsTheFasterWay(t *testing.T) {
	var a Across
	for _, c := range []struct {
		ordinary float64
		streams  int
	}{{1, 1}, {5, probeEvery - 1}, {2.5, 1}} {
		streams := 0
		for i := range 3 * probeEvery {
			cost := a.choose()
			if cost == &a.ordinary {
				update(cost, c.ordinary)
				continue
			}
			update(cost, 2)
			streams += i / (2 * probeEvery)
		}
		if streams != c.streams {
			t.Errorf("at an ordinary cost of %v it streams %d copies of %d", c.ordinary, streams, probeEvery)
		}
	}
}

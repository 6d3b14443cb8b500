package seal

import (
	"math"
	"slices"
	"sort"
)

// maxGaps bounds a ledger at 1 MiB. It is several times the number of streams that
// a built-in transport lets be overtaken at once.
const maxGaps = 1 << 16

// A ledger lets each number through once. Streams open out of order, since small
// messages overtake large ones, and one that is reset in time never opens. A
// sliding window would refuse a large message that had waited for memory, so the
// ledger keeps the gaps instead, and gives up on the oldest when it has too many.
type ledger struct {
	next uint64
	gaps []gap // in order, and below next
}

// A gap is the numbers from first to before end.
type gap struct{ first, end uint64 }

// admit reports whether n is new.
func (l *ledger) admit(n uint64) bool {
	switch {
	case n == math.MaxUint64:
		return false
	case n > l.next:
		l.gaps = append(l.gaps, gap{l.next, n})
		fallthrough
	case n == l.next:
		l.next = n + 1
	case !l.fill(n):
		return false
	}
	if len(l.gaps) > maxGaps {
		l.gaps = l.gaps[1:]
	}
	return true
}

func (l *ledger) fill(n uint64) bool {
	i := sort.Search(len(l.gaps), func(i int) bool { return l.gaps[i].end > n })
	if i == len(l.gaps) || n < l.gaps[i].first {
		return false
	}
	switch g := &l.gaps[i]; {
	case g.end-g.first == 1:
		l.gaps = slices.Delete(l.gaps, i, i+1)
	case n == g.first:
		g.first++
	case n == g.end-1:
		g.end--
	default:
		above := gap{n + 1, g.end}
		g.end = n
		l.gaps = slices.Insert(l.gaps, i+1, above)
	}
	return true
}

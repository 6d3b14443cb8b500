package serde

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A fault is a defect in a message. It gathers its path as the walk unwinds,
// so that a walk that succeeds keeps no record of where it is.
type fault struct {
	cause string
	path  []string // innermost first
}

func faultf(format string, args ...any) *fault { return &fault{cause: fmt.Sprintf(format, args...)} }

func (f *fault) in(field string) *fault {
	f.path = append(f.path, "."+field)
	return f
}

func (f *fault) at(index int64) *fault {
	f.path = append(f.path, "["+strconv.FormatInt(index, 10)+"]")
	return f
}

func (f *fault) String() string {
	if len(f.path) == 0 {
		return f.cause
	}
	const ends = 4 // steps shown at each end of a long path
	path := slices.Clone(f.path)
	slices.Reverse(path)
	if len(path) > 3*ends {
		path = slices.Replace(path, ends, len(path)-ends, ".(...)")
	}
	return "field " + strings.Join(path, "")[1:] + ": " + f.cause
}

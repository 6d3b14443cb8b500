package serde

import (
	"bytes"
	"slices"
	"sort"
)

// Sorted returns s if it is in order, and otherwise a sorted copy. Readers search
// a vector whose elements have a key, so that is how it must be written.
func Sorted[T any](s []T, compare func(a, b T) int) []T {
	if !slices.IsSortedFunc(s, compare) {
		s = slices.Clone(s)
		slices.SortStableFunc(s, compare)
	}
	return s
}

// CompareBools orders false before true.
func CompareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

// CompareString orders a string and one that is read in place, without copying either.
func CompareString(a string, b []byte) int { return bytes.Compare(stringBytes(a), b) }

// find returns the first of n sorted elements for which compare gives 0.
func find[T any](n int, at func(int) T, compare func(T) int) (element T, ok bool) {
	i, ok := sort.Find(n, func(i int) int { return compare(at(i)) })
	if ok {
		element = at(i)
	}
	return element, ok
}

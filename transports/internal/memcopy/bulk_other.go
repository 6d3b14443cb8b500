//go:build !amd64

package memcopy

// Bulk is copy, for large slices that do not overlap.
func Bulk(dst, src []byte) int { return copy(dst, src) }

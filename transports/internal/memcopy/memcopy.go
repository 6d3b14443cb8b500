// Package memcopy copies to memory that is not in the core's cache.
package memcopy

// step is under the 2 KiB from which the runtime copies with REP MOVS on amd64.
// That instruction waits for each of its cache misses, where vector stores let the
// next packet be checked meanwhile.
const step = 1408

// Cold is copy, for slices that do not overlap.
func Cold(dst, src []byte) int {
	n := min(len(dst), len(src))
	for at := 0; at < n; at += step {
		copy(dst[at:n], src[at:min(n, at+step)])
	}
	return n
}
